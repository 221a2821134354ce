"""Lists that a loop fills or reads, as exporters write Python's. Each model must get one graph."""

import numpy as np
import pytest

from harness import save_samples
from test_flexible import losses, normal, text_model
from test_values_decide import build, open_input

NUMBERS = {
    **{f"s{k}": np.array(k) for k in (0, 1, 3)},
    **{f"i{k}": np.array([k]) for k in (0, 1, 2, 8)},
    "last": np.array(-1),
    "yes": np.array(True),
    "three": np.float32(3),
    "w": normal(8, 8) / 3,
}
START = "shape = Shape(x) n = Gather(shape, s0) none = SequenceEmpty() rows = SplitToSequence<keepdims=0>(x) "
SEQUENCE = "seq(float[])"


def filling(body, trips="n", start="none"):
    """A loop whose body makes the list `out` from the list `in`, in trip `i`."""
    return f"""list = Loop<body=b (int64 i, bool go, {SEQUENCE} in) => (bool on, {SEQUENCE} out) {{
        on = Identity(go) {body} }}>({trips}, yes, {start}) """


ROW = "row = SequenceAt(rows, i) m = MatMul(row, w) "
PREFIX = "next = Add(i, s1) end = Unsqueeze(next, i0) part = Slice(x, i0, end) "
COUNTS = """big = Abs(x) top = ReduceMin<axes=[1], keepdims=0>(big) wide = Mul(top, three)
    counts = Cast<to=7>(wide) """
MODELS = {
    "stacked": filling(ROW + "out = SequenceInsert(in, m)")
    + "y = ConcatFromSequence<axis=-1, new_axis=1>(list)",
    "joined": filling(ROW + "out = SequenceInsert(in, m)") + "y = ConcatFromSequence<axis=0>(list)",
    "two a trip": filling(ROW + "one = SequenceInsert(in, m) out = SequenceInsert(one, row)")
    + "y = ConcatFromSequence<axis=0, new_axis=1>(list)",
    "between others": "first = SequenceAt(rows, last) head = SequenceConstruct(first) "
    + filling(ROW + "out = SequenceInsert(in, m)", start="head")
    + """minus = Neg(first) all = SequenceInsert(list, minus) a = SequenceAt(all, last)
    b = SequenceAt(all, s1) c = SequenceAt(all, s0) length = SequenceLength(all) f = Cast<to=1>(length)
    z = ConcatFromSequence<axis=0, new_axis=1>(all) d = Sum(z, b, f) e = Mul(a, c) y = Add(d, e)""",
    "beside a state": f"""h0 = ReduceMean<axes=[0], keepdims=0>(x)
    list, h, sums = Loop<body=b (int64 i, bool go, {SEQUENCE} in, float[8] s)
        => (bool on, {SEQUENCE} out, float[8] t, float u) {{ on = Identity(go) {ROW}
        a = Add(m, s) t = Tanh(a) u = ReduceSum<keepdims=0>(t)
        out = SequenceInsert(in, t) }}>(n, yes, none, h0)
    z = ConcatFromSequence<axis=0, new_axis=1>(list) column = Unsqueeze(sums, i1) y = Sum(z, h, column)""",
    "growing items": filling(PREFIX + "t = Transpose(part) out = SequenceInsert(in, t)")
    + "z = ConcatFromSequence<axis=1>(list) a = SequenceAt(list, last) y = Concat<axis=1>(z, a)",
    "repeated rows": COUNTS
    + """size = Shape(counts) ones = ConstantOfShape<value=int64[1] {1}>(size)
    each = SplitToSequence(counts, ones) parts = SplitToSequence(x, ones) """
    + filling("""k = SequenceAt(each, i) row = SequenceAt(parts, i) to = Concat<axis=0>(k, i8)
        many = Expand(row, to) out = SequenceInsert(in, many)""")
    + "z = ConcatFromSequence<axis=0>(list) y = Concat<axis=0>(z, x)",
    "unbound": "columns = SplitToSequence<axis=1, keepdims=0>(x, s1) y = SequenceAt(columns, s3)",
    "chunks": "parts = SplitToSequence(x, s3) count = SequenceLength(parts) "
    + filling("p = SequenceAt(parts, i) m = ReduceMax<axes=[0]>(p) out = SequenceInsert(in, m)", "count")
    + "y = ConcatFromSequence<axis=0>(list)",
    "given lengths": COUNTS
    + """some = Add(counts, s1) total = ReduceSum(some) to = Concat<axis=0>(total, i1, i1)
    many = Expand(x, to) sums = CumSum(many, s0) parts = SplitToSequence(sums, some) """
    + filling("p = SequenceAt(parts, i) m = ReduceMean<axes=[0, 1]>(p) out = SequenceInsert(in, m)")
    + "y = ConcatFromSequence<axis=1>(list)",
    "equal by value": filling("""f = Cast<to=1>(i) zero = Sub(f, f) k = Cast<to=7>(zero) end = Add(k, i1)
        part = Slice(x, i0, end, i1) m = Mul(part, f) out = SequenceInsert(in, m)""")
    + "z = ConcatFromSequence<axis=1, new_axis=1>(list) y = Exp(z)",
    "bags": COUNTS
    + f"""ends = CumSum(counts, s0) bounds = Concat<axis=0>(i0, ends)
    list, last_bag = Loop<body=b (int64 trip, bool go, {SEQUENCE} in, int64 k)
        => (bool on, {SEQUENCE} out, int64 next) {{
        at = Reshape(k, i1) second = Add(at, i1) third = Add(second, i1)
        start = Slice(bounds, at, second) end = Slice(bounds, second, third) empty = Equal(start, end)
        bag = If<then_branch=t () => (float[] p) {{ p = Slice(w, i0, i1) }},
            else_branch=e () => (float[] q) {{ some = Slice(x, start, end) q = ReduceSum(some, i0) }}>(empty)
        out = SequenceInsert(in, bag) next = Add(k, s1) on = Less(next, n) }}>(, yes, none, s0)
    y = ConcatFromSequence<axis=0>(list)""",
    "after no trips": """pair = Concat<axis=0>(x, x) start = Slice(pair, i0, i2)
    head = SequenceConstruct(start) trips = Sub(n, s1) """
    + filling(
        "a = Unsqueeze(i, i0) b = Add(a, i2) window = Slice(x, a, b) out = SequenceInsert(in, window)",
        "trips",
        "head",
    )
    + "y = ConcatFromSequence<axis=0, new_axis=1>(list)",
    "mapped": """list = SequenceMap<body=b (float[8] row, float[8, 8] matrix) => (float[8] m) {
        m = MatMul(row, matrix) }>(rows, w) y = ConcatFromSequence<axis=0, new_axis=1>(list)""",
    "nested": filling(f"""next = Add(i, s1) f = Cast<to=1>(i)
        out = Loop<body=c (int64 j, bool g, {SEQUENCE} p) => (bool o, {SEQUENCE} q) {{ o = Identity(g)
            row = SequenceAt(rows, j) m = Add(row, f) q = SequenceInsert(p, m) }}>(next, yes, in)""")
    + "y = ConcatFromSequence<axis=0, new_axis=1>(list)",
}


def model_of(tmp_path, text, rows="rows"):
    return text_model(tmp_path / "model.onnx", START + text, [open_input("x", rows, 8)], ["y"], NUMBERS)


@pytest.mark.parametrize("rows", ["rows", 40])
@pytest.mark.parametrize("name", MODELS)
def test_a_loop_fills_a_list(ridgeline, device, tmp_path, name, rows):
    model = model_of(tmp_path, MODELS[name], rows)
    samples = [{"x": 3 * normal(n, 8) / (1 + 20 * (name == "equal by value"))} for n in (1, 7, 40, 40, 2)]
    samples = samples if rows == "rows" else samples[2:4]
    assert max(losses(ridgeline, build(ridgeline, model, device), model, samples)) < 1e-5


def test_a_list_that_the_loop_reads_back_is_unrolled(ridgeline, device, tmp_path):
    text = "first = SequenceAt(rows, s0) head = SequenceConstruct(first) "
    text += filling(ROW + "p = SequenceAt(in, last) a = Add(p, m) out = SequenceInsert(in, a)", start="head")
    model = model_of(tmp_path, text + "y = ConcatFromSequence<axis=0>(list)", 50)
    assert max(losses(ridgeline, build(ridgeline, model, device), model, [{"x": normal(50, 8)}])) < 1e-5


def test_an_item_is_erased_from_a_planned_loops_list(ridgeline, device, tmp_path):
    text = filling(PREFIX + "s = Sin(part) out = SequenceInsert(in, s)")
    model = model_of(
        tmp_path, text + "rest = SequenceErase(list, s3) y = ConcatFromSequence<axis=0>(rest)", 60
    )
    assert max(losses(ridgeline, build(ridgeline, model, device), model, [{"x": normal(60, 8)}])) < 1e-5


REFUSED = {
    "unequal items": filling(PREFIX + "out = SequenceInsert(in, part)")
    + "y = ConcatFromSequence<axis=0, new_axis=1>(list)",
    "a position past the end": "y = SequenceAt(rows, s3)",
    "lengths that miss": COUNTS
    + "more = Add(counts, s3) parts = SplitToSequence(x, more) y = SequenceAt(parts, s0)",
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_call_that_the_list_cannot_take_is_refused(ridgeline, device, tmp_path, name):
    flags = ["--max-shape", "x:9x8"] if "position" in name else []
    engine = build(ridgeline, model_of(tmp_path, REFUSED[name]), device, *flags)
    data = save_samples(tmp_path / "data", [{"x": normal(3, 8)}])
    assert "Sequence" in ridgeline("run", engine, "--data", data, "--out", tmp_path / "out", expect=2).stderr
