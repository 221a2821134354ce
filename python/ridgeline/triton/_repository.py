"""Writes a model's folder in a repository."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ridgeline._core import InputError, load_plugin
from ridgeline._engine import Engine
from ridgeline._options import StrPath
from ridgeline._ports import Port
from ridgeline.triton._batches import mixing
from ridgeline.triton._model import ENGINE_FILE, PLUGIN_FOLDER

USUAL_BATCH = 32
TYPE_FAMILIES = {"f": "FP", "i": "INT", "u": "UINT"}


def quoted(text: str) -> str:
    """As a string of Protobuf's text format."""
    return (
        '"'
        + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in text.encode())
        + '"'
    )


def port_text(role: str, port: Port, is_batched: bool) -> str:
    if port.type == "bf16":
        raise InputError(f"{role} {port.name!r} is BF16, which NumPy lacks. Cast it in the model")
    kind = "BOOL" if port.type == "bool" else TYPE_FAMILIES[port.type[0]] + port.type[1:]
    sizes = [-1 if size is None else size for size in port.shape[is_batched:]] or [1]
    ragged = " allow_ragged_batch: true" if is_batched and role == "input" else ""
    return f"{role} {{ name: {quoted(port.name)} data_type: TYPE_{kind} dims: {sizes}{ragged} }}"


def batch_limit(engine: Engine, wanted: int, is_forced: bool) -> tuple[int, str]:
    """The most rows in a batch. If that is 0, why."""
    for port in (*engine.inputs, *engine.outputs):
        if port.shape[:1] != (None,):
            return 0, f"the first size of {port.name!r} is not open"
    facts: dict[str, Any] = engine.inspect()["flexible"]
    if not engine.inputs or any(shape[0] > 1 for shape in facts["min_shapes"].values()):
        return 0, "the engine does not take a single row"
    limit = min(wanted, *(shape[0] for shape in facts["max_shapes"].values()))
    reason = None if is_forced else mixing(engine, facts["plans"][0]["shapes"], min(limit, 3))
    return (0, reason) if reason else (limit, "")


def config_text(engine: Engine, limit: int, delay_us: int, instances: int, threads: int | None) -> str:
    lines = ['backend: "python"', f"max_batch_size: {limit}"]
    lines += [port_text("input", port, limit > 0) for port in engine.inputs]
    lines += [port_text("output", port, limit > 0) for port in engine.outputs]
    lines += [
        f"instance_group {{ kind: KIND_{'CPU' if engine.device == 'cpu' else 'GPU'} count: {instances} }}"
    ]
    if limit > 0:
        lines += [f"dynamic_batching {{ max_queue_delay_microseconds: {delay_us} }}"]
    if threads:
        lines += [f'parameters {{ key: "threads" value {{ string_value: "{threads}" }} }}']
    return "\n".join([*lines, ""])


def write_model(
    engine: StrPath,
    repository: StrPath,
    *,
    name: str | None = None,
    max_batch: int | None = None,
    delay_us: int = 0,
    instances: int = 1,
    threads: int | None = None,
    force_batching: bool = False,
    plugins: Sequence[StrPath] = (),
) -> str:
    """Adds a copy of an engine to a repository, and says how it is served."""
    name = Path(engine).stem if name is None else name
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise InputError(
            f"{name!r} cannot be a model's name. Give a --name of letters, digits, '_', '-' and '.'"
        )
    if min(max_batch or 0, delay_us, threads or 0) < 0 or instances < 1:
        raise InputError("--instances must be at least 1, and no other number may be negative")
    folder = Path(repository, name)
    if folder.exists():
        raise InputError(f"{str(folder)!r} exists, and would be replaced. Give another --name, or delete it")

    for library in plugins:
        load_plugin(library)
    opened = Engine(engine, threads=threads)
    limit, reason = 0, "--max-batch is 0"
    if max_batch != 0:
        limit, reason = batch_limit(opened, max_batch or USUAL_BATCH, force_batching)
    if limit == 0 and (max_batch or force_batching):
        raise InputError(f"requests cannot be batched, since {reason}")
    config = config_text(opened, limit, delay_us, instances, threads)

    folder.parent.mkdir(parents=True, exist_ok=True)
    # A server that polls the repository passes over hidden folders, and so never sees half a model.
    with tempfile.TemporaryDirectory(prefix=".ridgeline-", dir=folder.parent) as scratch:
        version = Path(scratch, name, "1")
        version.mkdir(parents=True)
        opened.save(version / ENGINE_FILE)
        for index, library in enumerate(plugins):
            (version / PLUGIN_FOLDER).mkdir(exist_ok=True)
            shutil.copy(library, version / PLUGIN_FOLDER / f"{index}.so")
        (version / "model.py").write_text("from ridgeline.triton import TritonPythonModel\n")
        (version.parent / "config.pbtxt").write_text(config)
        version.parent.rename(folder)
    batching = f"in batches of up to {limit}" if limit else f"without batching, since {reason}"
    return f"{str(folder)!r} serves the engine on {opened.device.partition(':')[0]}, {batching}"
