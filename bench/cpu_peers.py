"""The other runtimes that are timed on the CPU, in FP32."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Peer:
    """`run` gives the first output."""

    run: Callable[[dict[str, np.ndarray]], np.ndarray]
    name: str
    version: str


def onnxruntime_fp32(model: Path, threads: int) -> Peer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle during the others' turns
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return Peer(lambda inputs: session.run(None, inputs)[0], "ONNX Runtime", onnxruntime.__version__)


def openvino_fp32(model: Path, threads: int) -> Peer:
    # Its model converter reports to a telemetry service when it is imported. The runtime does without it.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    # Left to itself it computes in BF16 where the processor has that.
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return Peer(
        lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0],
        "OpenVINO",
        openvino.__version__.partition("-")[0],
    )


CPU_PEERS = {"onnxruntime_fp32": onnxruntime_fp32, "openvino_fp32": openvino_fp32}
