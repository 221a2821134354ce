"""Every ONNX operator, in each of its opsets' forms, against ONNX Runtime on each device.

A row is a model in ONNX's text form. It may read the tensors in INPUTS and WEIGHTS, and `$LITERAL` stands for
an int64 or float32 constant. Whatever no node reads is an output.
"""

import ast
import re

import numpy as np
import onnx
import pytest

from harness import load_outputs, reference_outputs, save_model, save_samples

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
}

# name: (opsets, body)
MODELS = {
    "arithmetic": ((11, 21), """
        a = Add(x, z) b = Sub(z, x) c = Mul(x, z) d = Div(x, positive) e = Pow(positive, z) f = Neg(x)
        g = Abs(x) h = Sign(x) i = Floor(x) j = Ceil(x) k = Round(special) l = Reciprocal(positive)
        m = Sum(x, z, positive) n = Mean(x, positive, x) o = Min(x, z, value) p = Max(x)
        q = Mod<fmod=1>(x, positive) r = Clip(x, $-1.0, value) s = Clip(x, , $0.5)"""),
    "functions": ((13,), """
        a = Sqrt(positive) b = Exp(x) c = Log(positive) d = Erf(x) e = Sin(x) f = Cos(x) g = Tanh(x)
        h = Tan(z) i = Sinh(x) j = Cosh(x) k = Pow(x, $3) l = Pow(ints, $2.0)"""),
    "activations": ((20,), """
        a = Relu(x) b = LeakyRelu(x) c = LeakyRelu<alpha=1.5>(x) d = PRelu(x, z) e = Sigmoid(x)
        f = HardSigmoid(x) g = HardSigmoid<alpha=0.4, beta=0.1>(x) h = HardSwish(x) i = Gelu(x)
        j = Gelu<approximate="tanh">(x) k = Elu<alpha=0.5>(x) l = Selu(x) m = Celu<alpha=2.0>(x)
        n = Mish(x) o = Softplus(x) p = Softsign(x) q = ThresholdedRelu(x) r = Shrink<bias=0.25>(x)"""),
    "logic": ((16,), """
        a = Less(x, z) b = Greater(ints, $3) c = LessOrEqual(ints, $3) d = GreaterOrEqual(special, $0.0)
        e = Equal(ints, $3) f = And(a, truth) g = Or(b, truth) h = Xor(c, truth) i = Not(truth)
        j = Where(truth, x, z) k = IsNaN(special) l = IsInf(special)
        m = IsInf<detect_positive=0>(special)"""),
    "integers": ((15,), """
        a = Div(ints, $-3) b = Mod(ints, $-3) c = Mod<fmod=1>(ints, $3) d = Add(ints, $1099511627777)
        e = Cast<to=6>(x) f = Cast<to=9>(ints) g = CastLike(truth, x) h = Clip(ints, $-2, $5)
        i = MatMulInteger(bytes, codes) j = MatMulInteger(bytes, codes, zero_point, zero_points)"""),
    "float16": ((17,), """
        a = Cast<to=10>(x) b = Cast<to=1>(half) c = Softmax(half) d = Elu(half) e = Transpose(half)
        s = Cast<to=10>(b4) f = LayerNormalization(half, s)
        g = BatchNormalization(line, b4, b4, b4, variance)"""),
    "axes_as_attributes": ((11, 12), """
        a = Unsqueeze<axes=[-1, 0]>(x) b = Squeeze<axes=[0]>(a) c, d = Split<axis=-1, split=[1, 3]>(x)
        e = ReduceSum<axes=[0, -1], keepdims=0>(x) f = ReduceMean<axes=[1]>(x) g = Softmax(x)
        h = LogSoftmax<axis=0>(x) i = Softmax<axis=-1>(x) j = Dropout(x)"""),
    "axes_as_inputs": ((13, 17), """
        a = Unsqueeze(x, $[-1, 0]) b = Squeeze(a, $[0]) c, d = Split<axis=-1>(x, $[1, 3]) e = Squeeze(z)
        f = ReduceSum<keepdims=0>(x, $[0, -1]) g = ReduceMax<axes=[1]>(x) h = Softmax(x)
        i = LogSoftmax<axis=1>(x) j = ReduceSum<noop_with_empty_axes=1>(x) k, l = Split(x)"""),
    "reductions": ((18,), """
        a = ReduceMean(x, $[2, 0]) b = ReduceMin<keepdims=0>(ints) c = ReduceProd(x, $[1])
        d = ReduceL1(x, $[-1]) e = ReduceL2(x) f = ReduceLogSum(positive, $[1]) big = Mul(x, $100.0)
        g = ReduceLogSumExp(big, $[2]) h = ReduceSumSquare(x, $[0]) i = ArgMax<axis=1>(ties)
        j = CumSum(ints, $1) k = ArgMin<axis=-1, select_last_index=1, keepdims=0>(ties)
        l = CumSum<exclusive=1, reverse=1>(x, $-1)"""),
    "views": ((18,), """
        a = Reshape(x, $[0, -1, 2]) b = Flatten<axis=-1>(x) c = Flatten<axis=0>(x) d = Transpose(x)
        e = Transpose<perm=[1, 0, 2]>(x) f = Expand(z, $[2, 1, 5]) g = Tile(x, $[2, 1, 3])
        h = Identity(x) i = Concat<axis=-2>(x, positive, x)
        j, k, l = Split<axis=2, num_outputs=3>(image) m = DepthToSpace<blocksize=2>(query)
        deep = Concat<axis=1>(image, image) n = DepthToSpace<blocksize=2, mode="CRD">(deep)
        o = SpaceToDepth<blocksize=2>(n) p = Tile(z, $[1, 2])"""),
    "slices": ((11, 19), """
        a = Slice(x, $[1, -3], $[9223372036854775807, -1], $[0, 2]) b = Slice(x, $[0], $[1])
        c = Slice(x, $[-1], $[-9223372036854775807], $[-1], $[-1])
        d = Slice(image, $[99], $[0], $[2], $[-3])
        e = Slice(x, $[1], $[4], $[2], $[4611686018427387904]) empty = Slice(x, $[2], $[1], $[1])
        f = Concat<axis=1>(empty, x)"""),
    "pads": ((19,), """
        a = Pad(x, $[0, 1, 2, 1, 0, 0]) b = Pad(x, $[0, -1, 2, 0, 1, -1], $7.0)
        c = Pad(x, $[1, 2], value, $[-1]) d = Pad<mode="edge">(x, $[0, 2, 0, 0, 0, 3])
        e = Pad<mode="reflect">(x, $[0, 2, -1, 0, 1, 2]) f = Pad<mode="wrap">(x, $[0, 0, 2, 0, 1, 1])"""),
    "indexing": ((16,), """
        a = Gather(matrix, ids) b = Gather<axis=-1>(x, $-1) c = GatherElements<axis=1>(x, ids)
        d = GatherND(x, pairs) e = GatherND<batch_dims=1>(x, pairs)
        f = OneHot<axis=1>(ids, $3, $[-1.0, 2.0]) g = ScatterND(x, $[[1, 0], [0, -1], [0, 0]], plane)
        h = Trilu(x) i = Trilu<upper=0>(x, $-1)"""),
    "shape_arithmetic": ((15,), """
        s = Shape<start=1, end=-1>(image) n = Size(x) r = Range($20, n, $3) a = Range($1.0, $-0.2, $-0.25)
        ones = ConstantOfShape<value=float[1] {2.0}>(s) t = Concat<axis=0>($[-1], s) u = Reshape(image, t)
        b = Mul(u, ones) eye = EyeLike<k=1>(square) c = Add(square, eye) k = Constant<value_floats=[1.0]>()
        d = Add(x, k) few = Less(n, $5)
        e = If<then_branch=g1 () => (float[2,3,4] p) { p = Exp(x) },
               else_branch=g2 () => (float[2,3,4] q) { q = Neg(x) }>(few)"""),
    "products": ((13,), """
        a = MatMul(x, square) b = MatMul(vector, line) c = MatMul(x, vector) d = MatMul(vector, vector)
        e = MatMul(x, line) f = Gemm<transB=1>(square, matrix, b6)
        g = Gemm<transA=1, alpha=0.5, beta=-2.0>(square, square, vector)"""),
    "einsum": ((12,), """
        a = Einsum<equation="bhid,bhjd->bhij">(query, query) b = Einsum<equation="...i,ji">(x, matrix)
        c = Einsum<equation="ii->i">(square) d = Einsum<equation="ijk->kj">(x)
        e = Einsum<equation="i,j->ji">(vector, b6)
        f = Einsum<equation="bij, bjk, lj -> bl">(x, line, matrix)"""),
    "convolutions": ((11, 22), """
        a = Conv<pads=[2, 0], dilations=[2]>(line, w1, b6)
        b = Conv<strides=[2, 1], pads=[0, 1, 2, 0]>(image, w2)
        c = Conv<auto_pad="SAME_UPPER", strides=[2, 1]>(image, w2)
        d = Conv<auto_pad="SAME_LOWER">(image, w2, b6)
        e = Conv<group=2, auto_pad="VALID", kernel_shape=[3, 3]>(image, grouped) f = Conv(volume, w3)"""),
    "transposed_convolutions": ((11,), """
        a = ConvTranspose(image, up) b = ConvTranspose<strides=[2, 3]>(image, tiles, b6)
        c = ConvTranspose<strides=[2, 2], pads=[1, 0, 1, 3], output_padding=[1, 0], group=2>(image, up, b6)
        d = ConvTranspose<strides=[2, 2], auto_pad="SAME_UPPER">(image, up)
        e = ConvTranspose<strides=[2, 2], output_shape=[14, 12]>(image, up)
        f = ConvTranspose<strides=[4, 1], dilations=[1, 2], pads=[3, 0, 0, 0]>(image, up)"""),
    "pools": ((11, 19), """
        a = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(image)
        b = MaxPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(image)
        c = MaxPool<kernel_shape=[2], dilations=[3]>(line) d = GlobalAveragePool(image)
        e = GlobalMaxPool(volume) f = AveragePool<kernel_shape=[2, 3], auto_pad="SAME_LOWER">(image)
        g = AveragePool<kernel_shape=[3, 3], pads=[1, 0, 2, 1], count_include_pad=1>(image)
        h = AveragePool<kernel_shape=[2, 2, 2], strides=[2, 2, 2], ceil_mode=1>(volume)"""),
    "resize_11": ((11,), """
        a = Resize(image, nothing, $[1.0, 1.0, 2.0, 1.5])
        b = Resize<mode="linear", coordinate_transformation_mode="align_corners">
            (image, nothing, nothing, $[2, 4, 10, 4])"""),
    "resize": ((19,), """
        a = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">
            (image, , , $[2, 4, 9, 13])
        b = Resize<mode="linear", axes=[3, 2]>(image, , $[0.7, 1.6])
        c = Resize<mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5>(image, , $[1.0, 1.0, 2.0, 2.0])
        d = Resize<mode="linear", axes=[2, 3], keep_aspect_ratio_policy="not_larger">
            (image, , , $[14, 20])"""),
    "norms": ((21,), """
        a = BatchNormalization<epsilon=0.01>(image, b4, vector, b4, variance)
        b = LayerNormalization(x, b4, vector)
        c, mean, inverse = LayerNormalization<axis=1, epsilon=0.1>(x, plane)
        d = InstanceNormalization(image, b4, b4)
        e = GroupNormalization<num_groups=2>(image, b4, variance) f = LpNormalization<axis=1>(x)
        g = LpNormalization<p=1>(x) h = LRN<size=3, alpha=0.5>(image)"""),
    "transformer": ((23,), """
        a = Attention(query, key, key) b = Attention<is_causal=1, scale=0.3>(query, query, query)
        c = Attention(query, key, key, visible)
        d, keys, values = Attention(query, key, key, , past, past)
        e = Attention<q_num_heads=2, kv_num_heads=2>(packed, packed, packed) f = RMSNormalization(x, b4)
        g = RotaryEmbedding(query, angles, angles, $[[0, 1, 2, 3, 4], [8, 7, 6, 5, 4]])
        h = RotaryEmbedding<interleaved=1, num_heads=2>
            (packed, angles, angles, $[[0, 1, 2, 3, 4], [1, 1, 1, 1, 1]])"""),
}  # fmt: skip
CASES = [(name, opset) for name, (opsets, _) in MODELS.items() for opset in opsets]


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
    read = {name for node in nodes for name in node.input}
    inputs = {name: value for name, value in INPUTS.items() if name in read}
    outputs = [name for node in nodes for name in node.output if name not in read]
    save_model(path, nodes, inputs, outputs, {name: weights[name] for name in weights if name in read}, opset)
    return inputs, outputs


def check(ridgeline, folder, device, name, opset):
    model = folder / "model.onnx"
    inputs, outputs = write_model(model, MODELS[name][1], opset)
    ridgeline("build", model, "-o", folder / "engine", "--device", device)
    data = save_samples(folder / "data", [inputs])
    ridgeline("run", folder / "engine", "--data", data, "--out", folder / "out")
    wanted = reference_outputs(model, inputs)
    for output, got, want in zip(outputs, load_outputs(folder / "out"), wanted, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), output
        if want.dtype.kind == "f":
            tolerance = 2e-3 if want.dtype == np.float16 else 2e-5
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=output)
        else:
            np.testing.assert_array_equal(got, want, err_msg=output)


@pytest.mark.parametrize(("name", "opset"), CASES)
def test_reference_agrees_with_onnx_runtime(ridgeline, tmp_path, name, opset):
    check(ridgeline, tmp_path, "reference", name, opset)


@pytest.mark.parametrize(("name", "opset"), CASES)
def test_device_agrees_with_onnx_runtime(ridgeline, tmp_path, device, name, opset):
    check(ridgeline, tmp_path, device, name, opset)
