"""The other runtimes that are timed on the CPU, in FP32."""

import statistics
import sys
import time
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

    def median_ms(self, inputs: dict[str, np.ndarray], seconds: float) -> float:
        """Over about `seconds` of runs, after a quarter as long to warm up, as `ridgeline bench` has it."""
        times: list[float] = []
        while sum(times) < 1.25 * seconds:
            start = time.perf_counter()
            self.run(inputs)
            times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times[len(times) // 5 :])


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
