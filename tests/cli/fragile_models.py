"""Small models in which some values leave FP16's range, though no constant shows it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from harness import save_model, save_samples


@dataclass
class Net:
    """A model under construction. Each node's output has the node's name."""

    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    inputs: dict[str, tuple[tuple[int, ...], float]] = field(default_factory=dict)

    def input(self, name: str, shape: tuple[int, ...], scale: float = 1) -> str:
        self.inputs[name] = (shape, scale)
        return name

    def op(self, kind: str, name: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else f"{name}.{i}" for i, x in enumerate(operands)]
        self.weights |= {n: x for n, x in zip(names, operands, strict=True) if not isinstance(x, str)}
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def normal(self, shape: tuple[int, ...], scale: float = 1) -> np.ndarray:
        return self.rng.normal(0, scale, shape).astype(np.float32)

    def linear(self, name: str, x: str, gain: float = 1) -> str:
        return self.op("MatMul", name, x, self.normal((32, 32), gain / 32**0.5))

    def conv(self, name: str, x: str, gain: float = 1) -> str:
        return self.op("Conv", name, x, self.normal((8, 8, 3, 3), gain / 72**0.5), pads=[1] * 4)

    def norm(self, name: str, x: str) -> str:
        return self.op("LayerNormalization", name, x, np.ones(32, np.float32), epsilon=1e-20)

    def attention(self, q: str, k: str, v: str) -> str:
        scores = self.op("MatMul", "scores", q, self.op("Transpose", "keys", k, perm=[0, 2, 1]))
        scaled = self.op("Div", "scaled", scores, np.array(32**0.5, np.float32))
        return self.op("MatMul", "mix", self.op("Softmax", "softmax", scaled), v)

    def draw(self, scale: float = 1) -> dict[str, np.ndarray]:
        return {name: self.normal(shape, own * scale) for name, (shape, own) in self.inputs.items()}

    def save(self, folder: Path, scales: tuple[float, ...] = (1, 1)) -> tuple[Path, Path]:
        """Writes the model, whose output is the last node's, and a sample for each scale."""
        model = save_model(folder / "m.onnx", self.nodes, self.draw(), [self.nodes[-1].name], self.weights)
        return model, save_samples(folder / "data", [self.draw(scale) for scale in scales])


ROWS = (2, 16, 32)
IMAGE = (1, 8, 6, 6)

# Each builds its model, and returns the convolutions and matmuls that must be wide. No other may be.
FRAGILE: dict[str, Callable[[Net], set[str]]] = {}


def fragile(build: Callable[[Net], set[str]]) -> Callable[[Net], set[str]]:
    FRAGILE[build.__name__] = build
    return build


@fragile
def convolution_with_epilogue(net: Net) -> set[str]:
    x = net.conv("grow", net.conv("first", net.input("x", IMAGE, 300)), 300)
    x = net.op("Relu", "relu", net.op("Mul", "scale", x, net.normal((8, 1, 1), 3)))
    x = net.op("MaxPool", "pool", x, kernel_shape=[2, 2])
    net.conv("last", net.conv("shrink", x, 1e-2))
    return {"grow", "shrink"}


@fragile
def convolution_residual(net: Net) -> set[str]:
    x = net.input("x", IMAGE, 100)
    large = net.op("Add", "sum", net.conv("branch", x), net.input("skip", IMAGE, 1e5))
    net.conv("last", net.conv("shrink", large, 1e-2))
    return {"branch", "shrink"}


@fragile
def residual_stream(net: Net) -> set[str]:
    x = net.linear("grow", net.input("x", ROWS, 300), 300)
    x = net.op("Add", "sum", x, net.op("Tanh", "tanh", net.linear("inner", net.norm("norm", x))))
    net.linear("last", net.norm("final", x))
    return {"grow"}


@fragile
def product_of_two_activations(net: Net) -> set[str]:
    x = net.input("x", ROWS, 300)
    gated = net.op("Mul", "gated", net.linear("gate", x), net.linear("up", x))
    net.linear("last", net.linear("down", gated, 1e-2))
    return {"down"}


@fragile
def through_views(net: Net) -> set[str]:
    x = net.linear("grow", net.input("x", (2, 32, 32), 300), 300)
    x = net.op("Reshape", "rows", net.op("Transpose", "turn", x, perm=[2, 0, 1]), np.array([64, 32]))
    net.linear("last", net.linear("shrink", x, 1e-2))
    return {"grow", "shrink"}


@fragile
def large_output(net: Net) -> set[str]:
    net.linear("grow", net.linear("first", net.input("x", ROWS, 300)), 300)
    return {"grow"}


@fragile
def large_values_in_attention(net: Net) -> set[str]:
    x = net.input("x", ROWS)
    v = net.linear("v", net.input("y", ROWS, 300), 300)
    net.linear("last", net.norm("norm", net.attention(net.linear("q", x), net.linear("k", x), v)))
    return {"v", "scores", "mix"}


@fragile
def coarse_scores(net: Net) -> set[str]:
    x = net.input("x", ROWS)
    v = net.linear("v", net.input("y", ROWS))
    net.linear("last", net.attention(net.linear("q", x, 100), net.linear("k", x, 100), v))
    return {"q", "k", "scores", "mix"}


@fragile
def mask_as_an_input(net: Net) -> set[str]:
    mask = net.op("Min", "mask", net.input("m", (2, 16, 1), 1e9), np.zeros((), np.float32))
    x = net.op("Add", "masked", net.input("x", ROWS), mask)
    net.linear("last", net.op("Softmax", "softmax", x))
    return set()


@fragile
def subnormals_into_a_norm(net: Net) -> set[str]:
    x = net.linear("sink", net.linear("first", net.input("x", ROWS, 1e-4), 10), 1e-3 / 4)
    net.linear("last", net.norm("norm", net.op("Relu", "relu", x)))
    return {"sink"}


@fragile
def subnormal_input(net: Net) -> set[str]:
    net.conv("last", net.conv("lift", net.input("x", IMAGE, 1e-7), 1e4))
    return {"lift"}


@fragile
def subnormal_slice(net: Net) -> set[str]:
    both = net.op("Concat", "both", net.input("x", ROWS), net.input("y", ROWS, 1e-7), axis=2)
    part = net.op("Slice", "part", both, np.array([32]), np.array([64]), np.array([2]))
    net.linear("last", net.linear("lift", part, 1e4))
    return {"lift"}


@fragile
def subnormals_beside_ordinary_values(net: Net) -> set[str]:
    faint = net.op("Tanh", "faint", net.linear("sink", net.input("y", ROWS, 1e-4), 1e-2))
    net.linear("last", net.op("Add", "sum", net.input("x", ROWS), faint))
    return set()


@fragile
def subnormal_channels(net: Net) -> set[str]:
    gains = np.where(np.arange(32) < 16, 1, 5e-6).astype(np.float32)
    x = net.op("MatMul", "sink", net.input("x", ROWS, 0.01), net.normal((32, 32), 0.2) * gains)
    x = net.op("MatMul", "lift", net.op("Relu", "relu", x), net.normal((32, 32), 0.05) / gains[:, None])
    net.linear("last", x)
    return {"sink", "lift"}


@fragile
def tiny_weights_beside_a_sibling(net: Net) -> set[str]:
    x = net.input("x", ROWS, 1000)
    net.op("Mul", "gated", net.linear("faint", x, 1e-6), net.linear("plain", x))
    return {"faint"}
