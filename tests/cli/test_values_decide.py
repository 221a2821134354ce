"""Engines in which values decide sizes, branches and the number of a loop's trips."""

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
