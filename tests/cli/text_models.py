"""Models in ONNX's text form, and their check against ONNX Runtime.

A model may read the tensors in INPUTS and WEIGHTS, and `$LITERAL` stands for an int64 or float32 constant.
Whatever no node reads is an output.
"""

import ast
import re

import numpy as np
import onnx

from harness import load_outputs, open_sizes, reference_outputs, save_model, save_samples

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


INPUTS = {
    "x": 2 * normal(2, 3, 4),
    "z": normal(3, 1),
    "positive": np.abs(normal(2, 3, 4)) + 0.5,
    "special": np.array([np.nan, np.inf, -np.inf, 0, -2.5, 2.5], np.float32),
    "half": normal(2, 3, 4).astype(np.float16),
    "line": normal(2, 4, 9),
    "image": normal(2, 4, 7, 6),
    "volume": normal(1, 4, 4, 5, 3),
    "square": normal(4, 4),
    "vector": normal(4),
    "value": np.array(1.5, np.float32),
    "ints": RANDOM.integers(-20, 20, (2, 3, 4)),
    "ties": RANDOM.integers(0, 2, (3, 8)).astype(np.float32),
    "ids": RANDOM.integers(-3, 3, (2, 2, 4)),
    "pairs": RANDOM.integers(-2, 2, (2, 3, 2)),
    "truth": RANDOM.random((2, 3, 4)) < 0.5,
    "bytes": RANDOM.integers(0, 256, (3, 8)).astype(np.uint8),
    "query": normal(2, 4, 5, 8),
    "key": normal(2, 2, 5, 8),
    "past": normal(2, 2, 3, 8),
    "packed": normal(2, 5, 16),
    "visible": np.array([[1, 1, 0, 1, 0]] * 5, bool),
    "small": RANDOM.uniform(-0.9, 0.9, (3, 5)).astype(np.float32),
    "grid": RANDOM.uniform(-1.6, 1.6, (2, 3, 5, 2)).astype(np.float32),
    "grid3": RANDOM.uniform(-1.3, 1.3, (1, 2, 3, 2, 3)).astype(np.float32),
    "rois": np.array([[0, 0, 5, 6], [1.5, 2, 2, 2.5], [-3, 1, 12, 9], [3, 3, 3, 3]], np.float32),
    "boxes": np.sort(RANDOM.random((2, 30, 2, 2), np.float32), axis=2).reshape(2, 30, 4),
    "scores": RANDOM.random((2, 3, 30), np.float32),
    "steps": normal(5, 3, 4),
    "lengths": np.array([5, 2, 0], np.int32),
    "three": np.array(3),
    "sizes": np.array([4, -1]),
    "pixels": RANDOM.integers(0, 256, (2, 4, 7, 6)).astype(np.uint8),
    "tokens": RANDOM.integers(0, 2, (2, 5)).astype(np.int32),
    "padding": np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], np.int32),
    "ends": np.array([3, 5], np.int32),
    "wide": normal(2, 5, 32),
}
WEIGHTS = {
    "w1": normal(6, 4, 3),
    "w2": normal(6, 4, 3, 2),
    "w3": normal(2, 4, 2, 3, 2),
    "grouped": normal(6, 2, 3, 3),
    "up": normal(4, 3, 3, 3),
    "tiles": normal(4, 6, 2, 3),
    "matrix": normal(6, 4),
    "b4": normal(4),
    "b6": normal(6),
    "variance": np.abs(normal(4)),
    "plane": normal(3, 4),
    "codes": RANDOM.integers(0, 256, (8, 5)).astype(np.uint8),
    "zero_point": np.array(9, np.uint8),
    "zero_points": RANDOM.integers(0, 256, 5).astype(np.uint8),
    "angles": normal(9, 4),
    "nothing": np.zeros(0, np.float32),
    **{f"gates{n}": 0.5 * normal(2, 3 * n, 4) for n in (1, 3, 4)},
    **{f"back{n}": 0.5 * normal(2, 3 * n, 3) for n in (1, 3, 4)},
    **{f"shift{n}": 0.5 * normal(2, 6 * n) for n in (1, 3, 4)},
    "state": normal(2, 3, 3),
    "peepholes": normal(2, 9),
    "filters": RANDOM.integers(-64, 64, (6, 4, 3, 2)).astype(np.int8),
    "levels": RANDOM.integers(-64, 64, (8, 6)).astype(np.int8),
    "step6": RANDOM.uniform(0.01, 0.02, 6).astype(np.float32),
    "zero6": np.zeros(6, np.int8),
    "sums6": RANDOM.integers(-900, 900, 6).astype(np.int32),
    "middle": np.array(120, np.uint8),
    "nibbles": RANDOM.integers(0, 256, (6, 2, 8)).astype(np.uint8),
    "nibble_zeros": RANDOM.integers(0, 256, (6, 1)).astype(np.uint8),
    "nibble_steps": RANDOM.uniform(0.01, 0.2, (6, 2)).astype(np.float32),
    "qkv": 0.3 * normal(16, 48),
    "b48": normal(48),
    "b16": normal(16),
    "table": normal(9, 16),
    "turns": normal(9, 8),
    "bias5": normal(1, 2, 5, 5),
    "start": normal(2, 4),
}


def names_read(nodes):
    inner = (names_read(attribute.g.node) for node in nodes for attribute in node.attribute)
    return {name for node in nodes for name in node.input}.union(*inner)


def write_model(path, body, opset):
    """Returns the inputs that the model reads, and the names of its outputs."""
    weights = dict(WEIGHTS)

    def name_literal(match):
        value = np.array(ast.literal_eval(match[1]))
        name = f"literal_{len(weights)}"
        weights[name] = value.astype(np.float32) if value.dtype.kind == "f" else value
        return name

    body = re.sub(r"\$(\[\[.*?\]\]|\[.*?\]|[-\d.]+)", name_literal, body)
    nodes = onnx.parser.parse_graph(f"g () => () {{ {body} }}").node
    read = names_read(nodes)
    inputs = {name: value for name, value in INPUTS.items() if name in read}
    outputs = [name for node in nodes for name in node.output if name and name not in read]
    save_model(path, nodes, inputs, outputs, {name: weights[name] for name in weights if name in read}, opset)
    return inputs, outputs


def check(ridgeline, folder, device, body, opset, opened=False):
    model = folder / "model.onnx"
    inputs, outputs = write_model(model, body, opset)
    wanted, data = reference_outputs(model, inputs), save_samples(folder / "data", [inputs])
    if opened:
        open_sizes(model)
    flags = ["--data", data] if opened and inputs else []
    ridgeline("build", model, "-o", folder / "engine", "--device", device, *flags)
    ridgeline("run", folder / "engine", "--data", data, "--out", folder / "out")
    for output, got, want in zip(outputs, load_outputs(folder / "out"), wanted, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), output
        if want.dtype.kind == "f":
            tolerance = 2e-3 if want.dtype == np.float16 else 2e-5
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=output)
        else:
            np.testing.assert_array_equal(got, want, err_msg=output)
