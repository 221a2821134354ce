"""A small model that the tests of several commands share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from harness import Tensors, save_model, save_samples


@dataclass(frozen=True)
class Example:
    """A model, with inputs for it in `data` and in `samples`."""

    model: Path
    data: Path
    samples: list[Tensors]


def conv_net(folder: Path, seed: int = 0) -> Example:
    """Two branches of convolutions and a classifier, with a symbolic batch and two outputs."""
    rng = np.random.default_rng(seed)
    shapes = {"w0": (16, 3, 3, 3), "b0": (16,), "w1": (16, 16, 3, 3), "w2": (16, 16, 1, 1), "w3": (16, 10)}
    weights = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Conv", ["image:0", "w0", "b0"], ["a"], "stem", pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["a"], ["b"], "relu"),
        helper.make_node("Conv", ["b", "w1"], ["c"], "left", pads=[1, 1, 1, 1]),
        helper.make_node("Conv", ["b", "w2"], ["d"], "right"),
        helper.make_node("Mul", ["c", "d"], ["features"], "join"),
        helper.make_node("GlobalAveragePool", ["features"], ["e"], "pool"),
        helper.make_node("Flatten", ["e"], ["f"], "flatten"),
        helper.make_node("MatMul", ["f", "w3"], ["g"], "classifier"),
        helper.make_node("Softmax", ["g"], ["scores"], "softmax"),
    ]
    image = helper.make_tensor_value_info("image:0", TensorProto.FLOAT, ["batch", 3, 12, 12])
    model = save_model(folder / "model.onnx", nodes, [image], ["scores", "features"], weights)
    samples: list[Tensors] = [
        {"image:0": rng.normal(size=(2, 3, 12, 12)).astype(np.float32)} for _ in range(2)
    ]
    return Example(model, save_samples(folder / "data", samples), samples)


def token_net(folder: Path) -> Path:
    """Any number of ids into a table of 10, and then layers that could hide the NaN of a bad one."""
    rng = np.random.default_rng(0)
    weights = {
        "table": rng.normal(size=(10, 8)).astype(np.float32),
        "w": rng.normal(size=(6, 8, 1)).astype(np.float32),
    }
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"], "lookup"),
        helper.make_node("Transpose", ["rows"], ["columns"], perm=[0, 2, 1]),
        helper.make_node("Conv", ["columns", "w"], ["mixed"]),
        helper.make_node("Relu", ["mixed"], ["y"]),
    ]
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [1, "length"])
    return save_model(folder / "tokens.onnx", nodes, [ids], ["y"], weights)
