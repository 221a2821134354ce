"""Engines in which values decide sizes, branches and the number of a loop's trips."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import load_outputs, reference_outputs, save_samples
from test_flexible import RANDOM, losses, normal, text_model


def open_input(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def build(ridgeline, model, device, *flags):
    """Gives an engine that needs nothing but the runtime."""
    engine = model.with_name("engine")
    built = ridgeline("build", model, "-o", engine, "--device", device, "--json", *flags).json
    assert not built.get("flexible", {}).get("keeps_model")
    return engine


@pytest.fixture
def picker(tmp_path):
    """It picks the rows that pass a test, and then branches on their sum."""
    text = """h = MatMul(x, w) best = ReduceMax<axes=[1], keepdims=0>(h) passes = Greater(best, limit)
        rows = Compress<axis=0>(h, passes) sum = ReduceSum<keepdims=0>(rows) up = Greater(sum, zero)
        y = If<then_branch=a () => (float[] p) { p = MatMul(rows, w) },
               else_branch=b () => (float[] q) { q = Neg(rows) }>(up)
        z = Tanh(h)"""
    inputs, weights = (
        [open_input("x", "rows", 8), open_input("limit")],
        {"w": normal(8, 8), "zero": np.float32(0)},
    )
    return text_model(tmp_path / "picker.onnx", text, inputs, ["y", "z"], weights)


def picker_samples(count):
    limits = [99, *RANDOM.uniform(0, 6, count - 1)]
    return [{"x": normal(1 + k % 9, 8), "limit": np.array(one, np.float32)} for k, one in enumerate(limits)]


def test_each_run_takes_the_way_that_its_own_values_decide(ridgeline, device, picker):
    samples = picker_samples(40)
    assert len({reference_outputs(picker, inputs)[0].shape for inputs in samples}) > 4
    assert max(losses(ridgeline, build(ridgeline, picker, device), picker, samples)) < 1e-5


def test_samples_that_take_different_ways_are_tuned_on(ridgeline, device, picker, tmp_path):
    flags = ["--data", save_samples(tmp_path / "data", picker_samples(12)), "--device", device, "--json"]
    routes = ["--routes=-fuse_pointwise=* -in_place=*", "--search", "full"]
    tuned = ridgeline("tune", picker, "-o", tmp_path / "engine", "--tolerance", 1e-4, *flags, *routes).json
    assert len(tuned["trials"]) == 4
    assert max(losses(ridgeline, tmp_path / "engine", picker, picker_samples(20))) < 1e-4


LOOPS = {
    "counted": """y, all = Loop<body=b (int64 i, bool go, float[] s) => (bool on, float[] t, float[] u) {
        on = Identity(go) m = MatMul(s, w) t = Tanh(m) f = Cast<to=1>(i) u = Mul(t, f) }>(trips, yes, x)""",
    "shrinking": """y, all = Loop<body=b (int64 i, bool go, float[] s) => (bool on, float[] t, float[] u) {
        t = Mul(s, half) a = Abs(t) u = ReduceMax<keepdims=0>(a) on = Greater(u, half) }>(trips, yes, x)""",
    "growing": """y = Loop<body=b (int64 i, bool go, float[] s) => (bool on, float[] t) {
        on = Identity(go) m = ReduceMean<axes=[0]>(s) n = MatMul(m, w)
        t = Concat<axis=0>(s, n) }>(trips, yes, x) all = Neg(y)""",
    "swapping": """y, all = Loop<body=b (int64 i, bool go, float[] p, float[] q)
        => (bool on, float[] r, float[] s) {
        on = Identity(go) r = Identity(q) h = Mul(q, half) s = Sub(p, h) }>(trips, yes, x, x)""",
    "nested": """y = Loop<body=b (int64 i, bool go, float[] s) => (bool on, float[] t) { on = Identity(go)
        t = Loop<body=c (int64 j, bool g, float[] p) => (bool o, float[] q) {
            o = Identity(g) early = Less(j, two)
            q = If<then_branch=d () => (float[] k) { k = Sin(p) },
                   else_branch=e () => (float[] l) { l = Sub(x, p) }>(early) }>(i, yes, s) }>(trips, yes, x)
        all = Neg(y)""",
    "scan": """start = ReduceMean<axes=[0], keepdims=0>(x) f = Cast<to=1>(trips) steps = Add(x, f)
        y, all = Scan<num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1],
            body=b (float[8] s, float[8] row) => (float[8] t, float[8] u) {
            m = MatMul(s, w) a = Add(m, row) t = Sin(a) u = Neg(t) }>(start, steps)""",
}


def loop_model(folder, text):
    inputs = [open_input("x", "rows", 8), helper.make_tensor_value_info("trips", TensorProto.INT64, [])]
    weights = {"w": normal(8, 8) / 4, "yes": np.array(True), "half": np.float32(0.5), "two": np.array(2)}
    return text_model(folder / "model.onnx", text, inputs, ["y", "all"], weights)


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_planned_once_for_any_number_of_trips(ridgeline, device, name, tmp_path):
    model = loop_model(tmp_path, LOOPS[name])
    sizes = [(3, 1), (1, 7), (5, 20), (3, 2), (2, 9)]
    samples = [{"x": 9 * normal(rows, 8), "trips": np.array(trips)} for rows, trips in sizes]
    assert max(losses(ridgeline, build(ridgeline, model, device), model, samples)) < 1e-4


def test_a_loop_of_no_trips_gives_its_start(ridgeline, device, tmp_path):
    engine, x = build(ridgeline, loop_model(tmp_path, LOOPS["counted"]), device), normal(3, 8)
    data = save_samples(tmp_path / "data", [{"x": x, "trips": np.array(0)}])
    ridgeline("run", engine, "--data", data, "--out", tmp_path / "out")
    last, all_trips = load_outputs(tmp_path / "out")
    np.testing.assert_array_equal(last, x)
    assert len(all_trips) == 0


def test_a_loop_past_the_limit_of_trips_is_refused(ridgeline, device, tmp_path):
    model = loop_model(tmp_path, LOOPS["swapping"])
    engine = build(ridgeline, model, device, "--max-trips", 10)
    assert max(losses(ridgeline, engine, model, [{"x": normal(2, 8), "trips": np.array(10)}])) < 1e-5
    data = save_samples(tmp_path / "data", [{"x": normal(2, 8), "trips": np.array(11)}])
    assert (
        "--max-trips" in ridgeline("run", engine, "--data", data, "--out", tmp_path / "no", expect=2).stderr
    )


@pytest.fixture
def masked(tmp_path):
    """It reads its mask at the place of each past and new token, as PyTorch exports a decoder."""
    text = """all = Concat<axis=1>(past, x) length = Shape<start=1>(all) end = Squeeze(length)
        count = Range(zero, end, one) columns = Unsqueeze(count, ends) rows = Mul(columns, zero)
        places = Concat<axis=2>(rows, columns) seen = GatherND(mask, places) y = Mul(all, seen)"""
    inputs = [open_input("x", 1, "new"), open_input("past", 1, "old"), open_input("mask", 1, "total")]
    weights = {"zero": np.int64(0), "one": np.int64(1), "ends": np.array([0, 2])}
    return text_model(tmp_path / "masked.onnx", text, inputs, ["y"], weights)


def masked_sample(new, old, total):
    return {"x": normal(1, new), "past": normal(1, old), "mask": normal(1, total)}


def test_a_mask_is_guessed_to_cover_the_past_and_the_new_tokens(ridgeline, device, masked, tmp_path):
    engine = build(ridgeline, masked, device, "--save-plan", tmp_path / "plan.json")
    shapes = {
        one["input"]: one["shape"] for one in json.loads((tmp_path / "plan.json").read_text())["shapes"]
    }
    assert shapes == {"x": [1, 64], "past": [1, 64], "mask": [1, 128]}
    ridgeline("bench", engine, "--seconds", 0)


def test_a_mask_that_is_too_short_is_named(ridgeline, device, masked, tmp_path):
    samples = [masked_sample(5, 0, 5), masked_sample(1, 5, 6), masked_sample(2, 3, 9)]
    engine = build(ridgeline, masked, device, "--data", save_samples(tmp_path / "first", samples[:1]))
    assert max(losses(ridgeline, engine, masked, samples)) < 1e-6
    short = save_samples(tmp_path / "short", [masked_sample(1, 5, 5)])
    refusal = ridgeline("run", engine, "--data", short, "--out", tmp_path / "none", expect=2).stderr
    assert "dimension 1 of input 'mask' is 5" in refusal


def test_a_rewrite_for_fixed_sizes_does_not_fix_an_open_one(ridgeline, device, tmp_path):
    """Only a call can tell that the convolution gets the channels that it needs."""
    text = "h = Reshape(x, shape) y = Conv(h, w)"
    weights = {"shape": np.array([1, -1, 6]), "w": normal(3, 4, 2)}
    model = text_model(tmp_path / "model.onnx", text, [open_input("x", "a", "b", 6)], ["y"], weights)
    samples = [{"x": normal(a, 4 // a, 6)} for a in (1, 2, 4)]
    engine = build(ridgeline, model, device, "--data", save_samples(tmp_path / "some", samples))
    assert max(losses(ridgeline, engine, model, samples)) < 1e-5


def test_a_computed_size_of_one_is_expanded(ridgeline, device, tmp_path):
    text = "h = MaxPool<kernel_shape=[2], strides=[2]>(x) wide = Expand(h, shape) y = Neg(wide)"
    inputs, weights = [open_input("x", 1, 3, "length")], {"shape": np.array([2, 3, 4])}
    model = text_model(tmp_path / "model.onnx", text, inputs, ["y"], weights)
    samples = [{"x": normal(1, 3, length)} for length in (2, 3, 8, 9)]
    engine = build(ridgeline, model, device, "--data", save_samples(tmp_path / "some", samples))
    assert max(losses(ridgeline, engine, model, samples)) == 0
    unfit = save_samples(tmp_path / "unfit", [{"x": normal(1, 3, 4)}])
    refusal = ridgeline("run", engine, "--data", unfit, "--out", tmp_path / "none", expect=2).stderr
    assert "dimension 2 of input 'x' is 4" in refusal


POOL = 'y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], auto_pad="{}", count_include_pad={}>(x)'
IMAGES = [(2, 3, 8, 8), (1, 3, 7, 4), (1, 3, 1, 9)]
OPEN_OPERATORS = {
    "stft": ("y = STFT(x, step, window)", ("batch", "samples", 1), [(2, 40, 1), (1, 8, 1), (3, 21, 1)]),
    "dft": ("y = DFT(x)", ("frames", 6, 2), [(4, 6, 2), (1, 6, 2)]),
    "diagonal": ('y = Einsum<equation="bii->bi">(x)', (2, "a", "b"), [(2, 5, 5), (2, 1, 1), (2, 3, 3)]),
    "same_upper": (POOL.format("SAME_UPPER", 0), ("batch", 3, "height", "width"), IMAGES),
    "same_lower": (POOL.format("SAME_LOWER", 0), ("batch", 3, "height", "width"), IMAGES),
    "same_counted": (POOL.format("SAME_UPPER", 1), ("batch", 3, "height", "width"), IMAGES),
    "same_one_axis": (POOL.format("SAME_UPPER", 0), (1, 3, 5, "width"), [(1, 3, 5, 6), (1, 3, 5, 3)]),
    "gemm_bias": (
        "bias = ReduceMax<axes=[0]>(x) y = Gemm<transB=1>(x, x, bias)",
        ("rows", "depth"),
        [(4, 4), (5, 1), (1, 1)],
    ),
}


@pytest.mark.parametrize("name", OPEN_OPERATORS)
def test_one_graph_serves_all_sizes_of_an_operator(ridgeline, device, name, tmp_path):
    text, declared, shapes = OPEN_OPERATORS[name]
    weights = {"step": np.int64(3), "window": normal(8)}
    model = text_model(tmp_path / "model.onnx", text, [open_input("x", *declared)], ["y"], weights)
    samples = [{"x": normal(*shape)} for shape in shapes]
    assert max(losses(ridgeline, build(ridgeline, model, device), model, samples)) < 1e-5


def test_parts_whose_sizes_are_an_input_are_tuned_on(ridgeline, device, tmp_path):
    text = "a, b = Split<axis=1>(x, parts) y = Neg(a) z = Tanh(b)"
    inputs = [
        open_input("x", "rows", "columns"),
        helper.make_tensor_value_info("parts", TensorProto.INT64, [2]),
    ]
    model = text_model(tmp_path / "model.onnx", text, inputs, ["y", "z"], {})
    samples = [{"x": normal(2, a + b), "parts": np.array([a, b])} for a, b in ((2, 4), (5, 1), (3, 6))]
    flags = ["--data", save_samples(tmp_path / "some", samples), "--device", device, "--tolerance", 1e-4]
    ridgeline("tune", model, "-o", tmp_path / "engine", *flags, "--routes=-views=*")
    assert max(losses(ridgeline, tmp_path / "engine", model, samples)) < 1e-5


HIDING = "mask = Where({}, nought, lowest)".format
TRIANGLE = "all = Expand({}, square) {} = Trilu<upper={}>(all, {})".format
MASKS = {
    "ranges": (True, "seen = LessOrEqual(columns, rows) " + HIDING("seen")),
    "shifted": (True, "next = Add(rows, one) seen = Less(columns, next) " + HIDING("seen")),
    "negated": (True, "hidden = Greater(columns, rows) seen = Not(hidden) " + HIDING("seen")),
    "upper": (True, TRIANGLE("lowest", "mask", 1, "one")),
    "lower": (True, TRIANGLE("one", "ones", 0, "zero") + " seen = Equal(ones, one) " + HIDING("seen")),
    "backwards": (False, "seen = LessOrEqual(rows, columns) " + HIDING("seen")),
    "one_ahead": (False, "next = Add(rows, one) seen = LessOrEqual(columns, next) " + HIDING("seen")),
    "steep": (False, "far = Add(rows, rows) seen = LessOrEqual(columns, far) " + HIDING("seen")),
    "mild": (False, TRIANGLE("half", "mask", 1, "one")),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_triangle_of_open_sizes_is_causal(ridgeline, device, name, tmp_path):
    is_causal, mask = MASKS[name]
    text = f"""length = Shape<start=2, end=3>(x) end = Squeeze(length) square = Concat<axis=0>(length, length)
        columns = Range(zero, end, one) rows = Unsqueeze(columns, second) {mask}
        keys = Transpose<perm=[0, 1, 3, 2]>(x) scores = MatMul(x, keys) masked = Add(scores, mask)
        shares = Softmax<axis=-1>(masked) y = MatMul(shares, x)"""
    weights = {"zero": np.int64(0), "one": np.int64(1), "second": np.array([1])}
    weights |= {"nought": np.float32(0), "half": np.float32(-0.5), "lowest": np.float32(-np.inf)}
    model = text_model(tmp_path / "model.onnx", text, [open_input("x", "b", 2, "n", 16)], ["y"], weights)
    engine = build(ridgeline, model, device, "--dump-graphs", tmp_path / "graphs")
    assert ("causal" in max((tmp_path / "graphs").iterdir()).read_text()) == is_causal
    samples = [{"x": normal(b, 2, n, 16) / 3} for b, n in ((1, 1), (2, 2), (3, 17), (1, 300))]
    assert max(losses(ridgeline, engine, model, samples)) < 1e-5


WINDOWS = {
    "causal": "seen = LessOrEqual(columns, rows)",
    "sliding": """near = Sub(rows, reach) recent = Greater(columns, near) earlier = LessOrEqual(columns, rows)
        seen = And(recent, earlier)""",
    "both_ways": "apart = Sub(rows, columns) far = Abs(apart) seen = LessOrEqual(far, reach)",
}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_window_after_a_past_needs_no_mask(ridgeline, device, name, tmp_path):
    text = f"""all = Concat<axis=2>(past, x) before = Shape<start=2, end=3>(past) first = Squeeze(before)
        length = Shape<start=2, end=3>(all) end = Squeeze(length) columns = Range(zero, end, one)
        places = Range(first, end, one) rows = Unsqueeze(places, second) {WINDOWS[name]} {HIDING("seen")}
        keys = Transpose<perm=[0, 1, 3, 2]>(all) scores = MatMul(x, keys) masked = Add(scores, mask)
        shares = Softmax<axis=-1>(masked) y = MatMul(shares, all)"""
    weights = {"zero": np.int64(0), "one": np.int64(1), "reach": np.int64(5), "second": np.array([1])}
    weights |= {"nought": np.float32(0), "lowest": np.float32(-3e38)}
    inputs = [open_input("x", 1, 2, "n", 16), open_input("past", 1, 2, "p", 16)]
    model = text_model(tmp_path / "model.onnx", text, inputs, ["y"], weights)
    engine = build(ridgeline, model, device, "--dump-graphs", tmp_path / "graphs")
    lines = max((tmp_path / "graphs").iterdir()).read_text().splitlines()
    assert [line for line in lines if line.startswith("attention") and "+mask" not in line]
    sizes = ((1, 0), (9, 0), (1, 40), (70, 131))
    samples = [{"x": normal(1, 2, n, 16) / 3, "past": normal(1, 2, p, 16) / 3} for n, p in sizes]
    assert max(losses(ridgeline, engine, model, samples)) < 1e-5


def test_sizes_may_be_found_equal_by_way_of_one_that_is_then_gone(ridgeline, device, tmp_path):
    text = """length = Shape<start=1, end=2>(k) end = Squeeze(length) columns = Range(zero, end, one)
        count = Shape<start=1, end=2>(q) last = Squeeze(count) places = Range(zero, last, one)
        rows = Unsqueeze(places, second) earlier = Less(columns, rows) bias = Where(earlier, padding, nought)
        keys = Transpose<perm=[0, 2, 1]>(k) scores = MatMul(q, keys) sum = Add(scores, bias)
        y = MatMul(sum, v)"""
    weights = {"zero": np.int64(0), "one": np.int64(1), "second": np.array([1]), "nought": np.float32(0)}
    shapes = {"q": ("b", "s", 8), "k": ("b", "l", 8), "padding": ("b", 1, "t"), "v": ("b", "l", 8)}
    inputs = [open_input(name, *shape) for name, shape in shapes.items()]
    model = text_model(tmp_path / "model.onnx", text, inputs, ["y"], weights)
    sample = {"q": normal(2, 3, 8), "k": normal(2, 5, 8), "padding": normal(2, 1, 5), "v": normal(2, 5, 8)}
    assert max(losses(ridgeline, build(ridgeline, model, device), model, [sample])) < 1e-5
