#!/usr/bin/env python3
"""Times loops whose number of trips is an input, against ONNX Runtime on the CPU."""

import argparse
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnxruntime

import ridgeline

BODIES = {
    "sum": "on = Identity(go) t = Add(s, x)",
    "recurrence": "on = Identity(go) m = MatMul(s, w) a = Add(m, x) t = Tanh(a)",
    "of the trip's number": "on = Identity(go) j = Mod(i, rows) r = Gather(w, j) t = Add(s, r)",
    "with a condition": "t = Add(s, x) m = ReduceMax<keepdims=0>(t) on = Less(m, far)",
}
MODEL = """<ir_version: 8, opset_import: ["" : 17]>
g (float[1,16] x, int64 trips, float[16,16] w) => (float[1,16] y, float[T,1,16] all)
<bool yes = {1}, float far = {1e30}, int64 rows = {16}> {
  y, all = Loop<body=b (int64 i, bool go, float[1,16] s) => (bool on, float[1,16] t, float[1,16] u) {
    BODY u = Identity(t) }>(trips, yes, x) }"""


def least_ms(work: Callable[[], object]) -> str:
    return f"{1000 * min(timeit.repeat(work, number=1, repeat=3)):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    onnxruntime.set_default_logger_severity(3)
    tensors = {"x": np.full((1, 16), 0.5, np.float32), "w": np.eye(16, dtype=np.float32) / 2}
    few, many = (tensors | {"trips": np.array(trips)} for trips in (2000, 20000))
    print(
        "| Body | 2,000 trips, ms | 20,000 trips, ms | ONNX Runtime, ms | Largest error |\n"
        + "|---" * 5
        + "|"
    )
    for name, body in BODIES.items():
        model = onnx.parser.parse_model(MODEL.replace("BODY", body))
        engine = ridgeline.build(model, device=device, precision="fp32", quiet=True)
        peer = partial(onnxruntime.InferenceSession(model.SerializeToString()).run, None, many)
        times = map(least_ms, (partial(engine.run, few), partial(engine.run, many), peer))
        print(f"| {name} | {' | '.join(times)} | {abs(engine.run(many)['all'] - peer()[1]).max():.2g} |")


if __name__ == "__main__":
    main()
