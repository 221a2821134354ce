#!/usr/bin/env python3
"""Times one call of a tiny engine from C++, from NumPy and from PyTorch, in microseconds."""

import statistics
import subprocess
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch
from onnx import TensorProto, helper

import ridgeline

CALLS = 2000


def main() -> None:
    x, y, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [16]) for name in "xyz")
    graph = helper.make_graph([helper.make_node("Add", ["x", "y"], ["z"])], "sum", [x, y], [z])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    engine = ridgeline.build(model, device="cpu", threads=1, quiet=True)
    program = Path(__file__).resolve().parents[1] / "build/bin/call_cost"
    print(f"C++: {float(subprocess.check_output([program, str(engine.path)])):.2f}")
    for name, tensor in [("NumPy", np.zeros(16, np.float32)), ("PyTorch", torch.zeros(16))]:
        times = timeit.repeat(partial(engine, tensor, tensor), number=CALLS, repeat=21)
        print(f"{name}: {statistics.median(times) / CALLS * 1e6:.2f}")


if __name__ == "__main__":
    main()
