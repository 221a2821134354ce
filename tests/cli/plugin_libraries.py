"""Compiles plugins, and makes models for the example's."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
from onnx import helper

from harness import save_model

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE, AWKWARD = ROOT / "examples/plugin/example.c", ROOT / "tests/plugins/awkward.c"
ALPHA = np.float32([0.5, 1, 2, 3])


def compile_plugin(source, library, **macros):
    compiler = shutil.which("cc") or next((ROOT / ".deps/toolchain/bin").glob("*-gcc"))
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    flags += ["-O2", "-shared", "-fPIC", "-Wall", "-Wpedantic", "-Werror", f"-I{ROOT / 'include'}"]
    subprocess.run([compiler, source, "-o", library, *flags, "-lm", "-ldl"], check=True)
    return library


def snake_model(path, x, alpha=ALPHA, **attributes):
    """A convolution that changes nothing gives the plugin's layer a neighbour with layouts of its own."""
    nodes = [
        helper.make_node("Conv", ["x", "same"], ["mixed"], "mix"),
        helper.make_node("Snake", ["mixed", "alpha"], ["waved"], "snake", domain="com.example", **attributes),
        helper.make_node("Relu", ["waved"], ["y"]),
    ]
    weights = {"same": np.eye(4, dtype=x.dtype)[:, :, None], "alpha": alpha.astype(x.dtype)}
    y = helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(x.dtype), None)
    return save_model(path, nodes, {"x": x}, [y], weights)


def snake(x, epsilon=1e-9):
    return np.maximum(x + np.sin(ALPHA[:, None] * x) ** 2 / (ALPHA[:, None] + epsilon), 0)
