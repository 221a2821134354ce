"""A decoder in the manner of Llama, spelled as PyTorch exports it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, helper


@dataclass(frozen=True)
class Sizes:
    """Of a decoder."""

    width: int = 96
    heads: int = 4
    shared_heads: int = 2
    head: int = 16
    middle: int = 136
    blocks: int = 2
    words: int = 50


class Decoder:
    """Its inputs are ids, cos, sin and past_I, and its outputs logits and present_I. It has no mask."""

    def __init__(
        self, sizes: Sizes, make_matrix: Callable[[int, int], np.ndarray], normalises_heads: bool = False
    ):
        self.sizes, self.make_matrix, self.normalises_heads = sizes, make_matrix, normalises_heads
        self.nodes: list[NodeProto] = []
        self.weights: dict[str, np.ndarray] = {}
        x = self.call("Gather", self.constant(make_matrix(sizes.words, sizes.width)), "ids")
        for block in range(sizes.blocks):
            x = self.call("Add", x, self.attention(self.norm(x, sizes.width), block))
            y = self.norm(x, sizes.width)
            gate = self.linear(y, sizes.width, sizes.middle)
            gated = self.call(
                "Mul",
                self.call("Mul", gate, self.call("Sigmoid", gate)),
                self.linear(y, sizes.width, sizes.middle),
            )
            x = self.call("Add", x, self.linear(gated, sizes.middle, sizes.width))
        self.call(
            "Identity", self.linear(self.norm(x, sizes.width), sizes.width, sizes.words), output="logits"
        )

    def constant(self, value: object) -> str:
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(value)
        return name

    def call(self, operator: str, *inputs: str, output: str = "", **attributes: object) -> str:
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def linear(self, x: str, depth: int, columns: int) -> str:
        return self.call("MatMul", x, self.constant(self.make_matrix(depth, columns)))

    def norm(self, x: str, width: int) -> str:
        mean = self.call("ReduceMean", self.call("Pow", x, self.constant(np.float32(2))), axes=[-1])
        root = self.call("Sqrt", self.call("Add", mean, self.constant(np.float32(1e-5))))
        scale = np.random.default_rng(len(self.nodes)).uniform(0.7, 1.3, width).astype(np.float32)
        return self.call("Mul", self.constant(scale), self.call("Div", x, root))

    def heads(self, x: str, count: int, rotates: bool) -> str:
        head = self.sizes.head
        y = self.call(
            "Reshape", self.linear(x, self.sizes.width, count * head), self.constant([0, 0, count, head])
        )
        y = self.call(
            "Transpose", self.norm(y, head) if rotates and self.normalises_heads else y, perm=[0, 2, 1, 3]
        )
        if not rotates:
            return y
        low, high = (
            self.call(
                "Slice", y, self.constant([start]), self.constant([start + head // 2]), self.constant([3])
            )
            for start in (0, head // 2)
        )
        turned = self.call("Concat", self.call("Neg", high), low, axis=3)
        return self.call("Add", self.call("Mul", y, "cos"), self.call("Mul", turned, "sin"))

    def cache(self, fresh: str, index: int) -> str:
        sizes = self.sizes
        whole = self.call("Concat", f"past_{index}", fresh, axis=2, output=f"present_{index}")
        copies = self.constant([1, 1, sizes.heads // sizes.shared_heads, 1, 1])
        repeated = self.call("Expand", self.call("Unsqueeze", whole, self.constant([2])), copies)
        return self.call("Reshape", repeated, self.constant([0, sizes.heads, -1, sizes.head]))

    def attention(self, x: str, block: int) -> str:
        sizes = self.sizes
        q = self.heads(x, sizes.heads, rotates=True)
        k = self.cache(self.heads(x, sizes.shared_heads, rotates=True), 2 * block)
        v = self.cache(self.heads(x, sizes.shared_heads, rotates=False), 2 * block + 1)
        scores = self.call("MatMul", q, self.call("Transpose", k, perm=[0, 1, 3, 2]))
        weights = self.call(
            "Softmax", self.call("Mul", scores, self.constant(np.float32(sizes.head**-0.5))), axis=-1
        )
        mixed = self.call("Transpose", self.call("MatMul", weights, v), perm=[0, 2, 1, 3])
        joined = self.call("Reshape", mixed, self.constant([0, 0, sizes.heads * sizes.head]))
        return self.linear(joined, sizes.heads * sizes.head, sizes.width)

    def sample(self, batch: int, length: int, past: int) -> dict[str, np.ndarray]:
        sizes, rng = self.sizes, np.random.default_rng(length)
        angles = np.tile(rng.uniform(0, 6, (length, sizes.head // 2)), 2).astype(np.float32)
        shape = (batch, sizes.shared_heads, past, sizes.head)
        caches = {f"past_{i}": rng.normal(size=shape).astype(np.float32) for i in range(2 * sizes.blocks)}
        return {
            "ids": rng.integers(0, sizes.words, (batch, length)),
            "cos": np.cos(angles),
            "sin": np.sin(angles),
        } | caches
