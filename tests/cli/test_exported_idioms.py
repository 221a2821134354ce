"""How exporters and quantisers spell things. Each model must get one graph for all its sizes."""

import numpy as np
import pytest
from onnxruntime import quantization

from harness import load_outputs, reference_outputs, save_samples
from test_flexible import RANDOM, losses, normal, text_model
from test_values_decide import build, open_input

NUMBERS = {
    **{f"i{k}": np.array([k]) for k in (0, 1, 2, 3, 4, 32)},
    **{f"f{k}": np.float32([k]) for k in (1, 2, 5)},
    "last": np.array([-1]),
    "far": np.array([2**63 - 1]),
}


def serves(ridgeline, device, tmp_path, text, declared, shapes, weights=None):
    model = text_model(
        tmp_path / "model.onnx", text, [open_input("x", *declared)], ["y"], NUMBERS | (weights or {})
    )
    engine = build(ridgeline, model, device)
    assert max(losses(ridgeline, engine, model, [{"x": normal(*shape)} for shape in shapes])) < 1e-5
    return engine


def test_a_last_row_is_broadcast_though_the_guess_has_only_one(ridgeline, device, tmp_path):
    text = "p = MaxPool<kernel_shape=[1], strides=[64]>(x) row = Slice(p, last, far, i2) y = Sub(p, row)"
    serves(ridgeline, device, tmp_path, text, (1, 2, "length"), [(1, 2, n) for n in (64, 96, 500)])


def test_many_paddings_to_whole_frames_stay_one_size(ridgeline, device, tmp_path):
    text, x = "", "x"
    for k, stride in enumerate([2, 1, 1, 5, 1, 1, 2, *[1] * 12]):
        text += f"""n{k} = Shape<start=2>({x}) m{k} = Sub(n{k}, i3) r{k} = Cast<to=1>(m{k})
            q{k} = Div(r{k}, f{stride}) s{k} = Add(q{k}, f1) c{k} = Ceil(s{k}) w{k} = Cast<to=7>(c{k})
            t{k} = Constant<value_ints=[{stride}]>() u{k} = Mul(w{k}, t{k}) v{k} = Add(u{k}, i3)
            e{k} = Sub(v{k}, n{k}) pads{k} = Concat<axis=0>(i0, i0, i0, i0, i0, e{k}) p{k} = Pad({x}, pads{k})
            x{k} = AveragePool<kernel_shape=[4], strides=[{stride}]>(p{k}) """
        x = f"x{k}"
    shapes = [(1, 2, n) for n in (2000, 2003, 3111)]
    serves(ridgeline, device, tmp_path, f"{text} y = Identity({x})", (1, 2, "length"), shapes)


@pytest.mark.parametrize("divisor", [1, 3, 32])
def test_a_size_that_may_be_negative_is_divided_towards_zero(ridgeline, device, divisor, tmp_path):
    text = f"""n = Shape(x) m = Sub(n, i32) q = Div(m, i{divisor}) count = Add(q, i32)
        y = ConstantOfShape<value=float[1] {{1}}>(count)"""
    serves(ridgeline, device, tmp_path, text, ("length",), [(n,) for n in (1, 2, 3, 31, 32, 33, 70)])


def test_heads_that_a_reshape_infers_from_another_inputs_length(ridgeline, device, tmp_path):
    text = """lead = Shape(mask) to = Concat<axis=0>(lead, last, i4) split = Reshape(x, to)
        q = Transpose<perm=[0, 2, 1, 3]>(split) y = Attention(q, q, q)"""
    inputs = [open_input("x", "batch", "length", 12), open_input("mask", "batch", "length")]
    model = text_model(tmp_path / "model.onnx", text, inputs, ["y"], NUMBERS, opset=23)
    samples = [{"x": normal(b, n, 12), "mask": normal(b, n)} for b, n in [(1, 5), (2, 9)]]
    assert max(losses(ridgeline, build(ridgeline, model, device), model, samples)) < 1e-5


def test_heads_that_are_truly_open(ridgeline, device, tmp_path):
    inputs = [open_input("x", "batch", "heads", "length", 8)]
    model = text_model(tmp_path / "model.onnx", "y = Attention(x, x, x)", inputs, ["y"], opset=23)
    ridgeline("build", model, "-o", tmp_path / "engine", "--device", device)
    samples = [{"x": normal(2, heads, 5, 8)} for heads in (4, 1)]
    assert max(losses(ridgeline, tmp_path / "engine", model, samples)) < 1e-5


def test_a_large_shift_of_a_quotient_is_rounded_as_floats_are(ridgeline, device, tmp_path):
    text = """n = Shape(x) f = Cast<to=1>(n) q = Div(f, thousand) a = Add(q, large) w = Floor(a)
        s = Sub(w, large) count = Cast<to=7>(s) y = ConstantOfShape<value=float[1] {1}>(count)"""
    weights = {"thousand": np.float32([1000]), "large": np.float32([65536])}
    serves(ridgeline, device, tmp_path, text, ("length",), [(1999,), (3000,)], weights)


def test_positions_from_a_range_of_floats_stay_wide(ridgeline, tmp_path):
    text = """n = Shape<end=1>(x) s = Squeeze(n) f = Cast<to=1>(s) r = Range(zero, f, one)
        u = Unsqueeze(r, i1) v = Mul(u, rates) p = Sin(v) a = Add(x, p) y = MatMul(a, w)"""
    weights = {"zero": np.float32(0), "one": np.float32(1), "rates": normal(8), "w": normal(8, 8)}
    model = text_model(tmp_path / "model.onnx", text, [open_input("x", "n", 8)], ["y"], NUMBERS | weights)
    engine = build(ridgeline, model, "reference", "--precision", "fp16")
    assert 1e-5 < max(losses(ridgeline, engine, model, [{"x": normal(5000, 8)}])) < 2e-3


def test_an_affine_grid_of_one_row_lies_in_the_middle(ridgeline, device, tmp_path):
    text, sample = "y = AffineGrid<align_corners=1>(theta, size)", {"theta": np.float32([np.eye(2, 3)])}
    model = text_model(tmp_path / "m.onnx", text, sample, ["y"], {"size": np.array([1, 1, 1, 3])}, opset=20)
    data = save_samples(tmp_path / "data", [sample])
    ridgeline("run", build(ridgeline, model, device), "--data", data, "--out", tmp_path / "out")
    assert load_outputs(tmp_path / "out", "sample_0")[0].tolist() == [[[[-1, 0], [0, 0], [1, 0]]]]


EXPERTS = {
    "on the left": "column = Unsqueeze(rows, i2) p = MatMul(picked, column)",
    "turned": "row = Unsqueeze(rows, i1) t = Transpose<perm=[0, 2, 1]>(picked) p = MatMul(row, t)",
    "on the right": "row = Unsqueeze(rows, i1) p = MatMul(row, picked)",
}


@pytest.mark.parametrize("form", EXPERTS)
def test_experts_are_not_copied_for_each_token(ridgeline, device, form, tmp_path):
    text = f"""scores = MatMul(x, router) best, chosen = TopK(scores, i2) flat = Reshape(chosen, last)
        one = Unsqueeze(x, i1) two = Expand(one, twice) rows = Reshape(two, wide)
        picked = Gather(experts, flat) {EXPERTS[form]} y = Tanh(p)"""
    experts = normal(6, 32, 24) if form == "on the right" else normal(6, 24, 32)
    weights = {"router": normal(32, 6), "experts": experts / 6, "twice": np.array([1, 2, 1])}
    weights["wide"] = np.array([-1, 32])
    model = text_model(tmp_path / "m.onnx", text, [open_input("x", "n", 32)], ["y"], NUMBERS | weights)
    engine = build(ridgeline, model, device, "--max-shape", "x:500x32", "--workspace", "64KiB")
    assert max(losses(ridgeline, engine, model, [{"x": normal(n, 32)} for n in (1, 7, 500)])) < 1e-5
    assert ridgeline("inspect", engine, "--json").json["memory"]["arena"] < 500 * 2 * experts[0].nbytes / 4


SAMPLED = {
    "grid": "g = Slice(x, i0, i2, i1) grid = Transpose<perm=[0, 2, 3, 1]>(g) y = GridSample(x, grid)",
    "regions": "y = RoiAlign<output_height=2, output_width=3>(x, boxes, items)",
    "bags": """rows = Reshape(x, wide) picked = Gather(rows, bags) some = Slice(w, i0, i1, i2)
        m = Mul(some, picked) y = ReduceSum(m, i1)""",
}


@pytest.mark.parametrize("kind", SAMPLED)
def test_gathered_rows_are_summed_in_one_layer(ridgeline, device, kind, tmp_path):
    weights = {"boxes": np.float32([[0, 1, 5, 3], [-3, 2, 20, 9]]), "items": np.array([0, 0])}
    weights |= {"wide": np.array([-1, 16]), "bags": np.array([[0, -1, 2], [3, 3, 1]]), "w": normal(2, 3, 2)}
    shapes = [(1, 16, 6, 7), (2, 16, 11, 3)]
    engine = serves(ridgeline, device, tmp_path, SAMPLED[kind], ("b", 16, "h", "w"), shapes, weights)
    layers = [layer["op"] for layer in ridgeline("inspect", engine, "--json").json["layers"]]
    assert device != "cpu" or (layers.count("gathered_sum") == 1 and "gather" not in layers)


def test_a_relative_shift_of_what_the_guess_leaves_empty(ridgeline, device, tmp_path):
    text = """rest = Slice(x, many, far, i2) t = Tanh(rest) cut = Slice(t, i1, far, i1)
        n = Shape<start=1, end=2>(x) m = Shape<start=2>(rest) fewer = Sub(n, i1)
        to = Concat<axis=0>(i2, m, fewer) r = Reshape(cut, to) y = Neg(r)"""
    shapes = [(2, 3, 70), (2, 5, 66)]
    serves(ridgeline, device, tmp_path, text, (2, "rows", "columns"), shapes, {"many": np.array([64])})


def test_norms_are_pooled_at_any_size(ridgeline, device, tmp_path):
    text = "y = LpPool<kernel_shape=[3], strides=[2], pads=[1, 1]>(x)"
    serves(ridgeline, device, tmp_path, text, (1, 2, "length"), [(1, 2, 7), (1, 2, 12)])


@pytest.mark.parametrize("aligned", [0, 1])
def test_an_affine_grid_takes_any_batch(ridgeline, device, aligned, tmp_path):
    text = f"size = Shape(x) y = AffineGrid<align_corners={aligned}>(theta, size)"
    inputs = [open_input("x", "batch", 1, "h", "w"), open_input("theta", "batch", 2, 3)]
    model = text_model(tmp_path / "model.onnx", text, inputs, ["y"], opset=20)
    samples = [{"x": normal(b, 1, h, 5), "theta": normal(b, 2, 3)} for b, h in [(1, 4), (3, 7)]]
    assert max(losses(ridgeline, build(ridgeline, model, device), model, samples)) < 1e-5


@pytest.mark.parametrize("kind", [np.uint16, np.int16])
def test_16_bit_levels_are_rounded_and_saturate(ridgeline, device, kind, tmp_path):
    text = "q = QuantizeLinear(x, step, zero) y = DequantizeLinear(q, step, zero)"
    weights, sample = {"step": np.float32(2**-15), "zero": kind(300)}, {"x": normal(3, 101)}
    model = text_model(tmp_path / "model.onnx", text, sample, ["q", "y"], weights, opset=21)
    assert max(losses(ridgeline, build(ridgeline, model, device), model, [sample])) == 0


def test_columns_that_fall_in_the_padding_are_dropped(ridgeline, device, tmp_path):
    text = """size = Shape<start=2>(x) b = Shape<end=1>(x) to = Concat<axis=0>(b, nine, last)
        columns = Reshape(x, to) y = Col2Im<pads=[1, 1, 1, 1]>(columns, size, block)"""
    weights = {"nine": np.array([9]), "block": np.array([3, 3])}
    model = text_model(
        tmp_path / "m.onnx", text, [open_input("x", "b", 9, "h", "w")], ["y"], NUMBERS | weights, opset=18
    )
    samples = [{"x": normal(2, 9, 4, 5)}, {"x": normal(1, 9, 1, 3)}]
    assert max(losses(ridgeline, build(ridgeline, model, device), model, samples)) < 1e-5


@pytest.mark.parametrize("kind", [np.uint8, np.int8])
def test_levels_are_interpolated_as_in_onnx_runtime(ridgeline, device, kind, tmp_path):
    sample = {"x": RANDOM.integers(0, 256, (1, 3, 6, 5)).astype(kind)}
    text, scales = 'y = Resize<mode="linear">(x, , scales)', {"scales": np.float32([1, 1, 2, 4])}
    model = text_model(tmp_path / "model.onnx", text, sample, ["y"], scales)
    data = save_samples(tmp_path / "data", [sample])
    ridgeline("run", build(ridgeline, model, device), "--data", data, "--out", tmp_path / "out")
    [y] = load_outputs(tmp_path / "out", "sample_0")
    np.testing.assert_array_equal(y, reference_outputs(model, sample)[0], strict=True)


def test_dynamically_quantised_products_take_no_last_resort(ridgeline, device, tmp_path):
    text = """c = Conv<pads=[1, 1]>(x, w) t = Transpose<perm=[0, 2, 1]>(x) y = MatMul(c, t)"""
    plain = text_model(
        tmp_path / "plain.onnx", text, [open_input("x", 1, 8, "length")], ["y"], {"w": normal(16, 8, 3)}
    )
    model = tmp_path / "model.onnx"
    quantization.quantize_dynamic(
        plain, model, weight_type=quantization.QuantType.QUInt8, extra_options={"MatMulConstBOnly": False}
    )
    engine = build(ridgeline, model, device)
    assert max(losses(ridgeline, engine, model, [{"x": normal(1, 8, n)} for n in (5, 90)])) < 1e-5
    layers = ridgeline("bench", engine, "--profile", "--seconds", 0.01, "--json").json["layers"]
    assert [layer["name"] for layer in layers if layer["last_resort"]] == []


@pytest.mark.parametrize(
    "rounding", ["whole = Ceil(a)", "k = Cast<to=7>(a) f = Cast<to=1>(k) g = Div(f, f5) whole = Round(g)"]
)
def test_what_decides_the_size_of_later_products_stays_wide(ridgeline, tmp_path, rounding):
    text = f"""early = MatMul(x, w) h = Relu(early) late = MatMul(h, w) a = Abs(late) {rounding}
        sum = ReduceSum(whole) count = Cast<to=7>(sum) rows = Reshape(count, i1)
        to = Concat<axis=0>(rows, i32)
        frames = Expand(x, to) y = MatMul(frames, w)"""
    weights = NUMBERS | {"w": normal(32, 32)}
    model = text_model(tmp_path / "model.onnx", text, [open_input("x", 1, 32)], ["y"], weights)
    layers = ridgeline("inspect", build(ridgeline, model, "reference", "--precision", "fp16"), "--json").json[
        "layers"
    ]
    assert [layer["precision"] for layer in layers if layer["op"] == "matmul"] == ["fp32", "fp32", "fp16"]


def test_a_fault_is_not_hidden_by_a_guess_that_is_too_small(ridgeline, tmp_path):
    text = "p = MaxPool<kernel_shape=[100]>(x) y = QuantizeLinear(p, step)"
    model = text_model(
        tmp_path / "model.onnx", text, [open_input("x", 1, 1, "length")], ["y"], {"step": np.float32("inf")}
    )
    assert "'step' holds inf" in ridgeline("build", model, "-o", tmp_path / "engine", expect=2).stderr


def test_a_model_that_is_kept_is_planned_at_a_guess_that_it_takes(ridgeline, tmp_path):
    text = "p = MaxPool<kernel_shape=[100]>(x) r = Reshape(p, shape) y = DFT(r)"
    model = text_model(
        tmp_path / "model.onnx",
        text,
        [open_input("x", 1, 1, "length")],
        ["y"],
        {"shape": np.array([1, -1, 1])},
    )
    assert ridgeline("build", model, "-o", tmp_path / "engine", "--json").json["flexible"]["keeps_model"]
    assert max(losses(ridgeline, tmp_path / "engine", model, [{"x": normal(1, 1, 131)}])) < 1e-5


def test_sines_are_right_at_any_phase(ridgeline, tmp_path):
    x = np.append(normal(11, 500) * 10.0 ** np.arange(-3, 8)[:, None], [0, 1e-30, 1e30, np.inf, np.nan])
    sample = {"x": x.astype(np.float32)}
    model = text_model(tmp_path / "model.onnx", "s = Sin(x) c = Cos(x)", sample, ["s", "c"])
    data = save_samples(tmp_path / "data", [sample])
    ridgeline("run", build(ridgeline, model, "cpu"), "--data", data, "--out", tmp_path / "out")
    with np.errstate(invalid="ignore"):
        right = [function(sample["x"].astype(np.float64)) for function in (np.sin, np.cos)]
    np.testing.assert_allclose(load_outputs(tmp_path / "out", "sample_0"), right, rtol=2e-7, atol=1e-9)


RANGES = """b = Shape<end=1>(x) n = Shape<start=1>(x) bs = Squeeze(b) ns = Squeeze(n)
    items = Range(zero, bs, one) rows = Unsqueeze(items, i1) places = Range(zero, ns, one) """
LOOKUPS = {
    "flattened": """width = Shape<start=1>(mask) starts = Mul(width, rows) at = Add(places, starts)
        flat = Reshape(mask, last) seen = Gather(flat, at)""",
    "pairs": """to = Shape(x) r = Expand(rows, to) c = Expand(places, to) r1 = Unsqueeze(r, last)
        c1 = Unsqueeze(c, last) at = Concat<axis=-1>(r1, c1) seen = GatherND(mask, at)""",
}
SCALARS = {"zero": np.array(0), "one": np.array(1)}


def masking(ridgeline, device, tmp_path, lookup, ending):
    text = (
        f"{RANGES} {LOOKUPS[lookup]} real = GreaterOrEqual(places, zero) kept = Where(real, seen, x) {ending}"
    )
    inputs = [open_input("x", "batch", "length"), open_input("mask", "items", "total")]
    model = text_model(tmp_path / "model.onnx", text, inputs, ["y"], NUMBERS | SCALARS)
    engine = build(ridgeline, model, device)

    def serve(*shapes):
        samples = [{"x": normal(*x), "mask": normal(*mask)} for x, mask in shapes]
        assert max(losses(ridgeline, engine, model, samples)) == 0

    return engine, serve


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_a_mask_that_is_indexed_by_ranges_costs_no_layer(ridgeline, device, lookup, tmp_path):
    engine, serve = masking(ridgeline, device, tmp_path, lookup, "y = Concat<axis=0>(kept, mask)")
    layers = {layer["op"] for layer in ridgeline("inspect", engine, "--json").json["layers"]}
    assert not layers & {"iota", "gather"}
    serve(((1, 1), (1, 1)), ((3, 7), (3, 7)), ((2, 5), (4, 5)))


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_only_a_flattened_mask_may_be_read_past_its_rows(ridgeline, device, lookup, tmp_path):
    engine, serve = masking(ridgeline, device, tmp_path, lookup, "y = Neg(kept)")
    serve(((2, 5), (4, 9)), ((1, 3), (1, 3)))
    if lookup == "flattened":
        return serve(((2, 5), (3, 4)))
    short = save_samples(tmp_path / "short", [{"x": normal(2, 5), "mask": normal(3, 4)}])
    refusal = ridgeline("run", engine, "--data", short, "--out", tmp_path / "refused", expect=2)
    assert "'mask' is 4" in refusal.stderr


@pytest.mark.parametrize("compare", ["Less", "LessOrEqual", "Greater"])
@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_ranges_are_compared_and_looked_up_at_their_ends(ridgeline, device, compare, shift, tmp_path):
    text = f"""{RANGES} at = Add(places, shift) low = {compare}(at, zero) high = {compare}(at, ns)
        wide = Pad(x, pads) near = Gather<axis=1>(wide, at) minus = Neg(x)
        a = Where(low, near, x) c = Where(high, near, minus) y = Add(a, c)"""
    weights = SCALARS | {"shift": np.array(shift), "pads": np.array([0, 0, 0, 1])}
    serves(ridgeline, device, tmp_path, text, ("batch", "length"), [(1, 1), (2, 2), (3, 9)], weights)


def test_a_hash_of_a_range_wraps_around(ridgeline, device, tmp_path):
    text = f"""{RANGES} once = Mul(places, prime) twice = Mul(once, prime) odd = Less(twice, zero)
        minus = Neg(x) y = Where(odd, minus, x)"""
    weights = SCALARS | {"prime": np.array(2**31 - 1)}
    serves(ridgeline, device, tmp_path, text, ("batch", "length"), [(1, 4), (2, 20)], weights)
