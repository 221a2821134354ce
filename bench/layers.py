"""Single layers of public architectures, for the operator families that the workloads lack."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Shape = list[int]
# The operator, its attributes, and the shapes of its input and of its weights.
Layer = tuple[str, dict[str, Any], Shape, list[Shape]]


def recurrent(cell: str, directions: int, steps: int, batch: int, size: int, hidden: int) -> Layer:
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[cell]
    attributes = {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else "forward"}
    attributes |= {"linear_before_reset": 1} if cell == "GRU" else {}
    return cell, attributes, [steps, batch, size], [[directions, gates * hidden, n] for n in (size, hidden)]


def window(op: str, x: Shape, side: int, stride: int, pad: int, filters: int = 0, groups: int = 1) -> Layer:
    rank = len(x) - 2
    attributes: dict[str, Any] = {
        "kernel_shape": [side] * rank,
        "strides": [stride] * rank,
        "pads": [pad] * 2 * rank,
    }
    if op.endswith("Pool"):
        return op, attributes, x, []
    channels = [filters, x[1] // groups] if op == "Conv" else [x[1], filters // groups]
    return op, attributes | {"group": groups}, x, [channels + [side] * rank]


LAYERS: dict[str, Layer] = {
    "language_model": recurrent("LSTM", 1, 35, 20, 650, 650),
    "text_recogniser": recurrent("LSTM", 2, 26, 16, 512, 256),
    "tagger": recurrent("LSTM", 2, 60, 1, 100, 200),
    "speech": recurrent("GRU", 2, 100, 4, 672, 512),
    "keyword_spotter": recurrent("GRU", 1, 49, 1, 40, 128),
    "forecaster": recurrent("RNN", 1, 168, 64, 8, 40),
    "vgg_pool": window("MaxPool", [1, 128, 112, 112], 2, 2, 0),
    "alexnet_pool": window("MaxPool", [8, 192, 27, 27], 3, 2, 0),
    "yolo_pool": window("MaxPool", [1, 256, 20, 20], 5, 1, 2),
    "c3d_pool": window("MaxPool", [1, 128, 16, 56, 56], 2, 2, 0),
    "inception_pool": window("AveragePool", [1, 288, 35, 35], 3, 1, 1),
    "densenet_pool": window("AveragePool", [8, 256, 28, 28], 2, 2, 0),
    "poolformer_pool": window("AveragePool", [4, 320, 14, 14], 3, 1, 1),
    "wav2vec2_conv": window("Conv", [1, 512, 1599], 3, 2, 0, 512),
    "c3d_conv": window("Conv", [1, 128, 8, 28, 28], 3, 1, 1, 256),
    "resnext_conv": window("Conv", [8, 256, 28, 28], 3, 1, 1, 256, 32),
    "regnet_conv": window("Conv", [8, 336, 14, 14], 3, 1, 1, 336, 14),
    "unet_transposed": window("ConvTranspose", [1, 256, 64, 64], 2, 2, 0, 128),
    "dcgan_transposed": window("ConvTranspose", [16, 256, 8, 8], 4, 2, 1, 128),
    "hifigan_transposed": window("ConvTranspose", [1, 256, 256], 16, 8, 4, 128),
}


def write_layer(name: str, work: Path) -> Path:
    op, attributes, shape, weight_shapes = LAYERS[name]
    random = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(
            random.standard_normal(sizes, np.float32) / math.prod(sizes[2:]) ** 0.5, f"w{k}"
        )
        for k, sizes in enumerate(weight_shapes)
    ]
    node = helper.make_node(op, ["x", *(weight.name for weight in weights)], ["y"], **attributes)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph([node], name, [x], [y], weights)
    path = work / f"{name}.onnx"
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path
