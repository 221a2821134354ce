"""Lets a callable be the tuner's metric."""

import json
import math
import socket
import uuid
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np

from ridgeline._command import StrPath, command

Metric = Callable[[Any, Any], float]

KINDS = {"f": "float", "i": "int", "u": "uint"}


def read_tensor(stream: BinaryIO, kind: str, shape: list[int]) -> np.ndarray:
    """BF16 is widened to FP32."""
    dtype = np.dtype({"bf16": "uint16", "bool": "bool"}.get(kind) or KINDS[kind[0]] + kind[1:])
    size = math.prod(shape) * dtype.itemsize
    if len(data := stream.read(size)) < size:
        raise EOFError
    tensor = np.frombuffer(bytearray(data), dtype).reshape(shape)
    return (tensor.astype(np.uint32) << 16).view(np.float32) if kind == "bf16" else tensor


def serve(metric: Metric, connection: socket.socket) -> None:
    """Answers until the tuner ends. If the metric raises, the connection closes, which ends the tuner."""
    with connection, connection.makefile("rb") as stream:
        for line in stream:
            try:
                ports = json.loads(line)["outputs"]
                sides = [[read_tensor(stream, p["type"], p["shape"]) for p in ports] for _ in range(2)]
            except EOFError:
                return
            loss = float(metric(*(side[0] if len(side) == 1 else tuple(side) for side in sides)))
            answer = {"loss": None if math.isnan(loss) else max(min(loss, 1e308), -1e308)}
            try:
                connection.sendall(json.dumps(answer).encode() + b"\n")
            except BrokenPipeError:
                return


def tune_with(metric: Metric, model: StrPath, options: Mapping[str, object]) -> dict[str, Any]:
    ours, theirs = socket.socketpair()

    def meanwhile() -> None:
        theirs.close()
        serve(metric, ours)

    with ours, theirs:
        # Nothing tells whether two callables agree, so only a named one takes over earlier losses.
        flags = {"metric_id": uuid.uuid4().hex, **options, "metric": "custom", "metric_fd": theirs.fileno()}
        return command("tune", model, flags, [theirs.fileno()], meanwhile)
