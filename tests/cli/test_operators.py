"""Every ONNX operator, in each of its opsets' forms, against ONNX Runtime on each device."""

import pytest

from text_models import check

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
    "inverse_functions": ((9, 22), """
        a = Asin(small) b = Acos(small) c = Atan(x) d = Asinh(x) e = Atanh(small)
        big = Add(positive, $1.0) f = Acosh(big)"""),
    "bits": ((18,), """
        a = BitwiseAnd(ints, $-6) b = BitwiseOr(ints, $9) c = BitwiseXor(bytes, zero_point)
        d = BitwiseNot(ints) e = BitwiseNot(bytes) by = Cast<to=2>(three)
        f = BitShift<direction="LEFT">(bytes, by) g = BitShift<direction="RIGHT">(bytes, by)"""),
    "early_opsets": ((7, 8), """
        a = Clip<min=-1.0, max=0.5>(x) b = Pad<pads=[0, 1, 2, 1, 0, 0], value=3.0>(x)
        c = Slice<starts=[1, -3], ends=[1000, -1], axes=[0, 2]>(x) d, e = TopK<k=2>(x)
        f = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(image) g = Hardmax(x) h = Gemm(square, square, vector)
        i = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(image)
        j = BatchNormalization<spatial=1>(image, b4, b4, b4, variance)"""),
    "opset_10": ((10,), """
        a = Resize(image, $[1.0, 1.0, 0.6, 2.0]) b = Resize<mode="linear">(image, $[1.0, 1.0, 0.6, 1.7])
        c = Slice(x, $[1], $[3], $[2]) few = Slice(positive, $[0], $[2], $[1])
        first = Abs(ids) d = Scatter<axis=2>(x, first, few)"""),
    "picks": ((18,), """
        a, b = TopK<axis=1>(ties, $[5]) c, d = TopK<largest=0, axis=0>(ints, $[2]) e = Hardmax<axis=1>(x)
        few = Slice(positive, $[0], $[2], $[1]) f = ScatterElements<axis=1, reduction="add">(x, ids, few)
        g = ScatterElements<axis=2, reduction="max">(x, ids, few)
        h = ScatterND<reduction="mul">(x, pairs, positive) cut = Cast<to=7>(lengths)
        i = ReverseSequence(steps, cut)"""),
    "pool_places": ((18,), """
        a, b = MaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1]>(image)
        c, d = MaxPool<kernel_shape=[2, 2], dilations=[2, 1], storage_order=1>(image)
        low, at = MaxPool<kernel_shape=[3], strides=[3]>(line)
        e = MaxUnpool<kernel_shape=[3], strides=[3]>(low, at)
        f = LpPool<kernel_shape=[2, 3], strides=[2, 2], p=3, pads=[1, 0, 0, 1]>(image) g = GlobalLpPool(image)
        h = Col2Im<pads=[1, 0, 0, 1]>(line, $[3, 3], $[2, 2])"""),
    "resize_filters": ((19,), """
        a = Resize<mode="linear", antialias=1>(image, , , $[2, 4, 3, 2])
        b = Resize<mode="cubic", antialias=1, exclude_outside=1>(image, , , $[2, 4, 2, 9])
        c = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize",
                   extrapolation_value=9.0>
            (image, $[0.0, 0.0, 0.2, -0.3, 1.0, 1.0, 0.9, 0.8], , $[2, 4, 5, 4])"""),
    "resize_for_nearest": ((11,), """
        a = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">
            (image, nothing, nothing, $[2, 4, 10, 4])"""),
    "sampling": ((20,), """
        a = GridSample(image, grid) b = GridSample<padding_mode="border", align_corners=1>(image, grid)
        c = GridSample<padding_mode="reflection", mode="nearest">(image, grid)
        d = GridSample<mode="cubic">(image, grid) e = GridSample<padding_mode="reflection">(volume, grid3)
        f = GridSample<padding_mode="reflection", align_corners=1>(image, grid)"""),
    "regions": ((10, 16), """
        a = RoiAlign<output_height=2, output_width=3, sampling_ratio=2>(image, rois, $[0, 1, 1, 0])
        b = RoiAlign<output_height=2, output_width=2, spatial_scale=0.8>(image, rois, $[1, 0, 1, 0])
        c = RoiAlign<mode="max", output_height=3>(image, rois, $[0, 1, 1, 0])"""),
    "recurrent": ((14,), """
        a, b = RNN<direction="bidirectional", hidden_size=3>(steps, gates1, back1, shift1, lengths, state)
        c, d = GRU<direction="bidirectional", hidden_size=3>(steps, gates3, back3, shift3, lengths)
        e, f = GRU<direction="bidirectional", hidden_size=3, linear_before_reset=1, clip=0.7>
            (steps, gates3, back3, shift3, , state)
        g, h, i = LSTM<direction="bidirectional", hidden_size=3>
            (steps, gates4, back4, shift4, lengths, state, state, peepholes)
        j = LSTM<direction="bidirectional", hidden_size=3, clip=0.5, input_forget=1,
                 activations=["HardSigmoid", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Softsign"],
                 activation_alpha=[0.3, 0.1], activation_beta=[0.4]>(steps, gates4, back4, , , , state)"""),
    "loops": ((16,), """
        a, b = Loop<body=g1 (int64 i, bool go, float[2,3,4] s) => (bool on, float[2,3,4] t, float[3,4] u) {
            on = Identity(go) f = Cast<to=1>(i) m = Mul(s, z) t = Add(m, f) u = Gather(t, $1) }>($4, , x)
        c, d = Scan<num_scan_inputs=1, scan_input_axes=[2], scan_input_directions=[1], scan_output_axes=[1],
            body=g2 (float s, float[2,3] item) => (float t, float[2,3] u) {
                u = Mul(item, s) t = ReduceMean<keepdims=0>(item) }>(value, x)"""),
    "batched_scans": ((8,), """
        a, b = Scan<num_scan_inputs=2, directions=[1, 0],
            body=g1 (float[4] s, float[4] p, float[4] q) => (float[4] t, float[4] u) {
                t = Add(s, p) u = Mul(t, q) }>($[3, 1], start, x, positive)
        c = Scan<num_scan_inputs=1, body=g2 (float[4] item) => (float[4] v) { v = Neg(item) }>("", x)"""),
    "sequences": ((17,), """
        rows = SplitToSequence<axis=1, keepdims=0>(x) last = SequenceAt(rows, $-1) twice = Add(last, last)
        more = SequenceInsert(rows, twice, $1) fewer = SequenceErase(more, $0) a = SequenceLength(more)
        b = ConcatFromSequence<axis=-1, new_axis=1>(fewer) parts = SplitToSequence<axis=2>(x, $3)
        c = ConcatFromSequence<axis=2>(parts)"""),
    "decided_by_values": ((18,), """
        a = Reshape(x, sizes) b = Range($0, three, $1) c = NonZero(truth) kept = Greater(vector, $0.0)
        d = Compress<axis=2>(x, kept) e, f, g, h = Unique<sorted=0>(ints) i = Unique<axis=1>(ties)
        j = NonMaxSuppression(boxes, scores, $[6], $[0.3], $[0.2]) k = Det(square) few = Less(value, $2.0)
        l = If<then_branch=g1 () => (float[2,3,4] p) { p = Exp(x) },
               else_branch=g2 () => (float[2,3,4] q) { q = Neg(x) }>(few)
        m, n = Loop<body=g3 (int64 t, bool go, float s) => (bool on, float more, float seen) {
            more = Mul(s, value) on = Less(more, $9.0) seen = Identity(s) }>(, few, value)"""),
    "definitions": ((20,), """
        a = MeanVarianceNormalization(image) b = CenterCropPad<axes=[2, 3]>(image, $[4, 9])
        c = HannWindow($7) ordered = Transpose<perm=[0, 2, 1]>(x)
        d = SoftmaxCrossEntropyLoss<reduction="none">(ordered, $[[0, 3, 1], [2, 2, 0]])"""),
    "signals": ((17,), """
        a = DFT(grid) b = DFT<axis=2, inverse=1>(grid, $4) real = Reshape(x, $[2, 12, 1])
        c = DFT<onesided=1>(real) d = STFT(real, $3, b4)"""),
    "quantised": ((21,), """
        a = QLinearConv<pads=[1, 0, 1, 1]>(pixels, $0.02, middle, filters, step6, zero6, $0.11, middle, sums6)
        b = QLinearMatMul(bytes, $0.02, middle, levels, step6, zero6, $0.03, middle)
        unsigned = Cast<to=2>(filters) c = ConvInteger<strides=[2, 1]>(pixels, unsigned, middle, zero_point)
        d, e, f = DynamicQuantizeLinear(x) rows = Transpose(levels)
        g = DequantizeLinear<block_size=4>(rows, nibble_steps)"""),
    "dynamically_quantised": ((13,), """
        levels8, step, zero = DynamicQuantizeLinear(query) sums = MatMulInteger(levels8, levels, zero, zero6)
        wide_sums = Cast<to=1>(sums) both = Mul(step, step6) a = Mul(wide_sums, both)
        unsigned = Cast<to=2>(filters) more = ConvInteger<pads=[1, 0, 1, 1]>(pixels, unsigned, zero, middle)
        wide_more = Cast<to=1>(more) b = Mul(wide_more, step)"""),
    "capped_attention": ((23,), """
        a = Attention<softcap=1.5, is_causal=1>(query, key, key)
        b, keys, values, c = Attention<qk_matmul_output_mode=3>(query, key, key, , past, past)"""),
    # ONNX Runtime's own operators.
    "fused": ((17,), """
        a = com.microsoft.Gelu(x) b = com.microsoft.BiasGelu(x, b4) c = com.microsoft.FastGelu(x, b4)
        d = com.microsoft.QuickGelu(x) e = SimplifiedLayerNormalization(x, b4)
        f, , , g = com.microsoft.SkipLayerNormalization<epsilon=0.01>(x, positive, b4, vector, variance)
        h = com.microsoft.SkipSimplifiedLayerNormalization(x, positive, b4, vector)
        i = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, matrix)
        j = com.microsoft.FusedConv<activation="Clip", activation_params=[-1.0, 2.0]>(image, w2, b6)
        k = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(square, square, vector)
        l, count = com.microsoft.EmbedLayerNormalization
            (tokens, padding, table, table, table, b16, b16, padding)
        m = Cast<to=1>(count)"""),
    "fused_attention": ((17,), """
        a = com.microsoft.Attention<num_heads=2>(packed, qkv, b48, padding)
        b = com.microsoft.Attention<num_heads=2, scale=0.2>(packed, qkv, b48, ends, , bias5)
        both = Unsqueeze(past, $[0]) earlier = Concat<axis=0>(both, both)
        c, d = com.microsoft.Attention<num_heads=2, unidirectional=1>(packed, qkv, b48, , earlier)
        e = com.microsoft.MultiHeadAttention<num_heads=2>(packed, packed, packed, b48, padding, bias5)
        f, g, h = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>
            (packed, packed, packed, , , , past, past)
        i = com.microsoft.MultiHeadAttention<num_heads=2>(packed, past, past)
        j = com.microsoft.RotaryEmbedding(packed, $[2], angles, angles)
        k = com.microsoft.RotaryEmbedding<interleaved=1>
            (query, $[[0, 1, 2, 3, 4], [8, 7, 6, 5, 4]], angles, angles)"""),
    "grouped_attention": ((17,), """
        total = Cast<to=6>($8) first = Cast<to=6>($5) all = Cast<to=6>($[4, 4]) one = Cast<to=6>($[7])
        a, b, c = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>
            (wide, packed, packed, , , all, first, turns, turns)
        q = Slice(wide, $[0], $[1]) kv = Slice(packed, $[0], $[1]) old = Slice(past, $[0], $[1])
        d, e, f = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, local_window_size=3>
            (q, kv, kv, old, old, one, total)"""),
    "fused_quantised": ((17,), """
        sum = com.microsoft.QLinearAdd(bytes, $0.02, middle, bytes, $0.013, zero_point, $0.041, zero_point)
        a = Cast<to=1>(sum) bent = com.microsoft.QLinearSigmoid(bytes, $0.02, middle, $0.004, zero_point)
        b = Cast<to=1>(bent) c = com.microsoft.QGemm(bytes, $0.02, middle, levels, step6, zero6, sums6)
        mean = com.microsoft.QLinearGlobalAveragePool(pixels, $0.02, middle, $0.0071, middle)
        d = Cast<to=1>(mean) e = com.microsoft.DynamicQuantizeMatMul(query, levels, step6, zero6, b6)
        f = com.microsoft.MatMulIntegerToFloat(bytes, levels, $0.02, step6, middle, zero6, b6)
        g = com.microsoft.MatMulNBits<K=32, N=6, bits=4, block_size=16>(wide, nibbles, nibble_steps)
        h = com.microsoft.MatMulNBits<K=32, N=6, bits=4, block_size=16>
            (wide, nibbles, nibble_steps, nibble_zeros, , b6)"""),
    "quantised_tables": ((17,), """
        rows = Slice(ids, $[0], $[1]) packed_rows = Reshape(nibbles, $[6, 16])
        a = com.microsoft.GatherBlockQuantized<bits=4, block_size=16>(packed_rows, rows, nibble_steps)
        b = com.microsoft.GatherBlockQuantized<bits=4, block_size=16>
            (packed_rows, ids, nibble_steps, nibble_zeros)
        bytewise = Slice(packed_rows, $[0], $[16], $[1]) firsts = Slice(nibble_steps, $[0], $[1], $[1])
        c = com.microsoft.GatherBlockQuantized<bits=8, block_size=16>
            (bytewise, ids, firsts, nibble_zeros)"""),
    "quantised_choices": ((17,), """
        low = Less(bytes, middle)
        chosen = com.microsoft.QLinearWhere
            (low, bytes, $0.02, middle, bytes, $0.013, zero_point, $0.041, middle)
        a = Cast<to=1>(chosen)"""),
    "batch_statistics": ((15,), """
        a, b, c = BatchNormalization<training_mode=1, momentum=0.7>(image, b4, vector, b4, variance)"""),
    "out_of_order": ((17,), """
        a = Add(late, chosen)
        chosen = If<then_branch=t () => (float[2,3,4] r) { r = Neg(later) },
            else_branch=e () => (float[2,3,4] s) { s = Abs(later) }>(sign)
        late = Relu(later) later = Sin(x) sign = Greater(value, $0.0)"""),
}  # fmt: skip
CASES = [(name, opset) for name, (opsets, _) in MODELS.items() for opset in opsets]


@pytest.mark.parametrize(("name", "opset"), CASES)
def test_reference_agrees_with_onnx_runtime(ridgeline, tmp_path, name, opset):
    check(ridgeline, tmp_path, "reference", MODELS[name][1], opset)


@pytest.mark.parametrize(("name", "opset"), CASES)
def test_device_agrees_with_onnx_runtime(ridgeline, tmp_path, device, name, opset):
    check(ridgeline, tmp_path, device, MODELS[name][1], opset)


@pytest.mark.parametrize(("name", "opset"), CASES)
def test_device_agrees_with_onnx_runtime_when_all_sizes_are_open(ridgeline, tmp_path, device, name, opset):
    check(ridgeline, tmp_path, device, MODELS[name][1], opset, opened=True)
