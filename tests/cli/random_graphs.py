"""Seeded random ONNX graphs, of the patterns that the passes look for and those that get in their way."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 18
MOST_ELEMENTS = 40_000


class RandomGraph:
    """Each step reads a recent tensor. One that does not fit it raises Misfit, and leaves only dead nodes."""

    class Misfit(Exception):
        pass

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.types = [], {}, {}
        sizes = [
            self.pick(1, 1, 2, 3),
            self.pick(1, 3, 8, 16, 17, 32),
            self.between(1, 12),
            self.pick(1, 4, 7, 8, 16),
        ]
        self.inputs = {"x": self.normal(*sizes[: self.pick(2, 3, 4, 4, 4)])}
        self.types["x"] = helper.make_tensor_type_proto(TensorProto.FLOAT, self.inputs["x"].shape)
        self.pool = ["x"]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.between(3, 20)):
            try:
                y = self.pick(*steps)(self.pool[-self.between(1, min(3, len(self.pool)))])
            except self.Misfit:
                continue
            self.pool.append(y)
        self.pool.append(self.op("Identity", self.pool[-1]))
        self.outputs = list(
            dict.fromkeys([self.pool[-1], self.pick(*self.pool[1:]), self.pick(*self.pool[1:])])
        )

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def shape(self, x):
        return [size.dim_value for size in self.types[x].tensor_type.shape.dim]

    def need(self, condition):
        if not condition:
            raise self.Misfit

    def constant(self, value):
        name, value = f"c{len(self.weights)}", np.asarray(value)
        self.weights[name] = value.astype(np.float32) if value.dtype.kind == "f" else value
        kind = helper.np_dtype_to_tensor_dtype(self.weights[name].dtype)
        self.types[name] = helper.make_tensor_type_proto(kind, value.shape)
        return name

    def op(self, kind, *inputs, outputs=1, **attributes):
        """An input that is not a name becomes a constant. Gives the first output."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        node = helper.make_node(
            kind, names, [f"t{len(self.nodes)}_{i}" for i in range(outputs)], **attributes
        )
        types = {name: self.types[name] for name in names if name}
        known = {name: numpy_helper.from_array(self.weights[name]) for name in names if name in self.weights}
        try:
            self.types |= onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(kind, OPSET), node, types, known
            )
        except onnx.shape_inference.InferenceError:
            raise self.Misfit from None
        shape = self.shape(node.output[0])
        self.need(shape and min(shape) > 0 and math.prod(shape) <= MOST_ELEMENTS and len(shape) <= 5)
        self.nodes.append(node)
        return node.output[0]

    def axis(self, x):
        return self.between(0, len(self.shape(x)) - 1)

    def partner(self, x):
        """A tensor of its shape, or a constant that broadcasts to it."""
        alike = [name for name in self.pool if self.shape(name) == self.shape(x)]
        sizes = [self.pick(1, size) for size in self.shape(x)]
        return self.pick(*alike, x, self.normal(*sizes[self.axis(x) :]), self.normal())

    def conv(self, x, filters, side, groups=1, stride=1, dilation=1):
        shape = self.shape(x)
        rank, reach = len(shape) - 2, dilation * (side - 1)
        self.need(rank >= 1 and shape[1] % groups == 0)
        pads = self.pick(
            [reach // 2] * 2 * rank,
            [reach // 2] * 2 * rank,
            [self.between(0, reach) for _ in range(2 * rank)],
        )
        self.need(all(size + pads[i] + pads[rank + i] > reach for i, size in enumerate(shape[2:])))
        w = self.normal(filters, shape[1] // groups, *[side] * rank) / math.sqrt(
            shape[1] // groups * side**rank
        )
        bias = self.pick([], [self.normal(filters)])
        return self.op(
            "Conv", x, w, *bias, group=groups, pads=pads, strides=[stride] * rank, dilations=[dilation] * rank
        )

    def dense(self, x, columns):
        depth = self.shape(x)[-1]
        y = self.op("MatMul", x, self.normal(depth, columns) / math.sqrt(depth))
        return self.pick(y, self.op("Add", y, self.normal(columns)))

    def step_activation(self, x):
        kind = self.pick(
            "Relu", "Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Neg", "Abs", "clip", "silu", "gelu"
        )
        if kind == "clip":
            return self.op("Clip", x, self.pick(0.0, -1.0), self.pick(6.0, 0.5))
        if kind == "silu":
            return self.op("Mul", x, self.op("Sigmoid", x))
        if kind == "gelu":
            bent = self.op("Add", self.op("Erf", self.op("Div", x, math.sqrt(2))), 1.0)
            return self.op("Mul", self.op("Mul", x, bent), 0.5)
        return self.op(kind, x)

    def step_binary(self, x):
        operands = [x, self.partner(x)]
        return self.op(self.pick("Add", "Add", "Sub", "Mul", "Max"), *operands[:: self.pick(1, -1)])

    def step_conv(self, x):
        self.need(len(self.shape(x)) > 2)
        channels, groups = self.shape(x)[1], self.pick(1, 1, 1, 2, self.shape(x)[1])
        filters = groups * self.pick(1, 2) if groups > 2 else self.pick(channels * groups, 6, 16, 34)
        return self.conv(
            x, filters, self.pick(1, 1, 2, 3, 3, 5), groups, self.pick(1, 1, 2), self.pick(1, 1, 2)
        )

    def step_transposed_conv(self, x):
        self.need(len(self.shape(x)) == 4)
        side, channels = self.pick(2, 3), self.shape(x)[1]
        w = self.normal(channels, self.pick(1, 8), side, side) / math.sqrt(channels)
        return self.op("ConvTranspose", x, w, strides=[self.pick(1, 2)] * 2)

    def step_batch_norm(self, x):
        self.need(len(self.shape(x)) > 1)
        size = self.shape(x)[1]
        return self.op("BatchNormalization", x, *self.normal(3, size), np.abs(self.normal(size)) + 0.5)

    def step_mobile_block(self, x):
        self.need(len(self.shape(x)) == 4)
        wide = self.pick(16, 24, 40)
        y = self.step_activation(self.conv(x, wide, 1))
        y = self.step_activation(self.conv(y, wide, self.pick(3, 5), wide, self.pick(1, 2)))
        gate = self.op("Sigmoid", self.conv(self.op("GlobalAveragePool", y), wide, 1))
        y = self.conv(self.pick(y, self.op("Mul", y, gate)), self.shape(x)[1], 1)
        return self.op("Add", x, y) if self.shape(x) == self.shape(y) else y

    def step_pool(self, x):
        shape, side = self.shape(x), self.pick(2, 3)
        self.need(len(shape) > 2 and min(shape[2:]) >= side)
        rank = len(shape) - 2
        window = {
            "kernel_shape": [side] * rank,
            "strides": [self.pick(1, 2)] * rank,
            "pads": [self.pick(0, 1)] * 2 * rank,
        }
        return self.op(self.pick("MaxPool", "AveragePool"), x, **window)

    def step_resize(self, x):
        self.need(len(self.shape(x)) == 4)
        scales = [1.0, 1.0, self.pick(1.0, 2.0), self.pick(2.0, 3.0)]
        return self.op("Resize", x, "", scales, mode=self.pick("nearest", "linear"))

    def step_dense(self, x):
        return self.dense(x, self.pick(1, 5, 16, 33, self.shape(x)[-1]))

    def step_attention(self, x):
        self.need(len(self.shape(x)) == 3)
        length, heads, width = self.shape(x)[1], self.pick(1, 2, 3), self.pick(4, 8, 20)
        q, k, v = (
            self.op(
                "Transpose",
                self.op("Reshape", self.dense(x, heads * width), [0, 0, heads, width]),
                perm=order,
            )
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.op("Div", self.op("MatMul", q, k), math.sqrt(width))
        seen = np.tri(length, k=self.pick(0, 0, 1), dtype=bool)
        masked = [self.op("Where", seen, scores, -1e30), self.op("Add", scores, np.where(seen, 0, -np.inf))]
        scores = self.pick(scores, self.op("Add", scores, self.normal(length)), *masked)
        y = self.op("Transpose", self.op("MatMul", self.op("Softmax", scores), v), perm=[0, 2, 1, 3])
        return self.op("Reshape", y, [0, 0, heads * width])

    def step_norm(self, x):
        size = self.shape(x)[-1]
        if self.pick(True, False):
            return self.op("LayerNormalization", x, self.normal(size), self.normal(size), epsilon=0.01)
        centred = self.pick(x, self.op("Sub", x, self.op("ReduceMean", x, [-1])))
        variance = self.op("ReduceMean", self.op("Pow", centred, 2.0), [-1])
        return self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, 0.01)))

    def step_lines(self, x):
        kind = self.pick("Softmax", "ReduceMean", "ReduceMax", "CumSum", "TopK")
        axis = self.axis(x)
        if kind == "TopK":
            return self.op(kind, x, [self.between(1, self.shape(x)[axis])], outputs=2, axis=axis)
        if kind == "Softmax":
            return self.op(kind, x, axis=axis)
        return (
            self.op(kind, x, axis) if kind == "CumSum" else self.op(kind, x, [axis], keepdims=self.pick(0, 1))
        )

    def step_transpose(self, x):
        return self.op("Transpose", x, perm=self.random.permutation(len(self.shape(x))).tolist())

    def step_reshape(self, x):
        shape, axis = self.shape(x), self.axis(x)
        part = self.pick(*(n for n in (1, 2, 4) if shape[axis] % n == 0))
        split = [*shape[:axis], part, shape[axis] // part, *shape[axis + 1 :]]
        return self.op("Reshape", x, self.pick(split, [*shape[:axis], -1, *shape[axis + 2 :]]))

    def step_slice(self, x):
        axis, step = self.axis(x), self.pick(1, 1, 2, -1)
        start = self.between(0, self.shape(x)[axis] - 1)
        return self.op("Slice", x, [start], [self.pick(start + 2, 999) if step > 0 else -999], [axis], [step])

    def step_join(self, x):
        axis, shape = self.axis(x), self.shape(x)
        if self.pick(True, False):
            return self.op("Expand", x, [self.pick(1, 3) if size == 1 else size for size in shape])
        return self.op(
            "Concat", x, self.pick(x, *(y for y in self.pool if self.shape(y) == shape)), axis=axis
        )

    def step_pad(self, x):
        rank = len(self.shape(x))
        pads = [self.pick(0, 1, 2) * (i % rank >= rank - 2) for i in range(2 * rank)]
        return self.op(
            "Pad", x, pads, self.pick(0.0, 0.0, 1.5), mode=self.pick("constant", "constant", "edge")
        )

    def step_index(self, x):
        axis, shape = self.axis(x), self.shape(x)
        if self.pick(True, False):
            return self.op(
                "Gather", x, self.random.integers(-shape[axis], shape[axis], self.between(1, 4)), axis=axis
            )
        places = self.random.integers(0, shape[axis], shape)
        return self.op("ScatterElements", x, places, x, axis=axis, reduction=self.pick("add", "max"))
