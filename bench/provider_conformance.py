"""ONNX's node tests through ONNX Runtime, with and without Ridgeline's provider."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import ridgeline.ort
from conformance import draws_numbers, fault

NAME = ridgeline.ort.get_ep_name()


def load_value(path: Path, port: onnx.ValueInfoProto) -> Any:
    if port.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if port.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def difference(got: Any, want: Any, draws: bool) -> str | None:
    if isinstance(want, list):
        return next(filter(None, (difference(*pair, draws) for pair in zip(got, want, strict=True))), None)
    if want is None or want.dtype.kind == "O":
        return None if np.array_equal(got, want) else "other values"
    return None if draws and (got.shape, got.dtype) == (want.shape, want.dtype) else fault(got, want)


def failure(test: Path, device: str | None) -> tuple[str | None, bool]:
    """Why it fails, if it does, and whether the provider had all of it. Without a device there is none."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if device:
        devices = [one for one in onnxruntime.get_ep_devices() if one.ep_name == NAME]
        options.add_provider_for_devices(devices, {"device": device, "threads": "1"})
    graph, data = onnx.load(test / "model.onnx").graph, test / "test_data_set_0"
    try:
        session = onnxruntime.InferenceSession(test / "model.onnx", options, enable_fallback=False)
        feed = {port.name: load_value(data / f"input_{i}.pb", port) for i, port in enumerate(graph.input)}
        wanted = [load_value(data / f"output_{i}.pb", port) for i, port in enumerate(graph.output)]
        found = difference(session.run(None, feed), wanted, draws_numbers(test))
    except Exception as error:
        return str(error), False
    return found, {part.ep_name for part in session.get_provider_graph_assignment_info()} == {NAME}


def compare(tests: Sequence[Path], device: str) -> int:
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.register_execution_provider_library(NAME, ridgeline.ort.get_library_path())
    counts: Counter[str] = Counter()
    for test in tests:
        (theirs, _), (ours, is_whole) = failure(test, None), failure(test, device)
        counts.update(without=not theirs, ours=not ours, whole=is_whole and not ours)
        if ours and not theirs:
            counts["lost"] += 1
            print(f"lost: {test.name}: {ours}", flush=True)
    print(
        f"Of {len(tests)} tests, {counts['without']} pass without the provider and {counts['ours']} with it. "
        f"It runs all of {counts['whole']}. {counts['lost']} pass only without it."
    )
    return 1 if counts["lost"] else 0
