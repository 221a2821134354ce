"""Engines that take a range of shapes, and those whose work depends on their inputs' values."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from harness import load_outputs, reference_outputs, rel_l2, save_model, save_samples

RANDOM = np.random.default_rng(0)
RANGE = ["--min-shape", "x:1x2x16", "--max-shape", "x:4x40x16"]


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def text_model(path, text, inputs, outputs, weights=None, **options):
    nodes = onnx.parser.parse_graph(f"g () => () {{ {text} }}").node
    return save_model(path, nodes, inputs, outputs, weights, **options)


@pytest.fixture
def model(tmp_path):
    """Its reshape is computed from the input's shape, and its two inputs share their symbols."""
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "length", 16]),
        helper.make_tensor_value_info("weight", TensorProto.FLOAT, ["batch", "length", 1]),
    ]
    text = """h = MatMul(x, w) r = Relu(h) s = Softmax<axis=1>(r) m = Mul(s, weight)
        batch = Shape<end=1>(x) to = Concat<axis=0>(batch, rest) y = Reshape(m, to)"""
    return text_model(
        tmp_path / "model.onnx", text, inputs, ["y"], {"w": normal(16, 24), "rest": np.array([-1])}
    )


def sample(batch, length):
    return {"x": normal(batch, length, 16), "weight": normal(batch, length, 1)}


def losses(ridgeline, engine, model, samples):
    """Runs the samples in one process, and gives each one's worst loss."""
    folder = engine.parent
    ridgeline("run", engine, "--data", save_samples(folder / "run", samples), "--out", folder / "out")
    return [
        max(map(rel_l2, load_outputs(folder / "out", f"sample_{k}"), reference_outputs(model, inputs)))
        for k, inputs in enumerate(samples)
    ]


def test_one_engine_serves_its_whole_range(ridgeline, device, model, tmp_path):
    ridgeline("build", model, "-o", tmp_path / "engine", "--device", device, *RANGE)
    moved = model.rename(tmp_path / "elsewhere.onnx")
    shapes = [(1, 2), (4, 40), *((1 + k % 4, 3 + k) for k in range(18)), (1, 2), (1, 2), (4, 40)]
    assert max(losses(ridgeline, tmp_path / "engine", moved, [sample(*shape) for shape in shapes])) < 1e-5


def test_an_engine_built_with_no_flags_serves_any_size(ridgeline, device, model, tmp_path):
    built = ridgeline("build", model, "-o", tmp_path / "engine", "--device", device, "--json").json
    assert not built["flexible"]["keeps_model"]
    shapes = [(1, 1), (3, 700), (2, 0), (40, 3), (1, 1)]
    assert max(losses(ridgeline, tmp_path / "engine", model, [sample(*shape) for shape in shapes])) < 1e-5


@pytest.mark.parametrize(
    ("inputs", "phrases"),
    [
        (sample(5, 8), ["dimension 0", "1 to 4"]),
        (sample(2, 1), ["dimension 1", "2 to 40"]),
        ({**sample(2, 8), "weight": normal(2, 9, 1)}, ["dimension 1", "'x'", "'weight'"]),
    ],
)
def test_a_shape_that_does_not_fit_is_named(ridgeline, model, tmp_path, inputs, phrases):
    ridgeline("build", model, "-o", tmp_path / "engine", "--device", "cpu", *RANGE)
    data = save_samples(tmp_path / "data", [sample(2, 8), inputs])
    error = ridgeline("run", tmp_path / "engine", "--data", data, "--out", tmp_path / "out", expect=2).stderr
    assert all(phrase in error for phrase in ["sample_1", *phrases]), error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--min-shape", "x:8x2x16", "--max-shape", "x:4x40x16"], "does not fit within"),
        (["--max-shape", "x:4x40x17"], "declares"),
        (["--max-shape", "z:4"], "not an input"),
        ([*RANGE, "--shape", "x:9x9x16"], "input 'x' is 9, but the engine takes 1 to 4"),
    ],
)
def test_a_wrong_range_is_refused(ridgeline, model, tmp_path, flags, phrase):
    assert phrase in ridgeline("build", model, "-o", tmp_path / "engine", *flags, expect=2).stderr


def test_a_typed_shape_is_blamed_before_an_input_that_shares_its_symbol(ridgeline, model, tmp_path):
    ridgeline("build", model, "-o", tmp_path / "engine", "--device", "cpu", *RANGE)
    error = ridgeline("bench", tmp_path / "engine", "--shape", "x:2x41x16", expect=2).stderr
    assert "dimension 1 of input 'x' is 41" in error


def test_a_largest_shape_that_the_model_cannot_take_is_refused(ridgeline, tmp_path):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["length"])
    text = "length = Shape(x) part = Slice(table, zero, length) y = Add(x, part)"
    model = text_model(tmp_path / "model.onnx", text, [x], ["y"], {"table": normal(8), "zero": np.array([0])})
    command = ["build", model, "-o", tmp_path / "engine", "--shape", "x:4", "--max-shape"]
    ridgeline(*command, "x:8")
    assert "does not take the largest shapes, x:9" in ridgeline(*command, "x:9", expect=2).stderr


def test_plans_tuned_for_several_shapes_make_one_engine(ridgeline, device, model, tmp_path):
    plans = []
    for name, shape in (("short", (1, 4)), ("long", (4, 32))):
        data = save_samples(tmp_path / name, [sample(*shape) for _ in range(2)])
        flags = [
            "--data",
            data,
            "--tolerance",
            1e-4,
            "--routes=-fuse_matmul_activation=*",
            "--device",
            device,
        ]
        plans += ["--plan", tmp_path / f"{name}.json"]
        ridgeline("tune", model, "-o", tmp_path / f"{name}.engine", "--save-plan", plans[-1], *flags, *RANGE)
    ridgeline("build", model, "-o", tmp_path / "again", *plans[:2], *RANGE)
    ridgeline("pick", tmp_path / "short.engine.study", "-o", tmp_path / "picked", *RANGE)
    assert (
        (tmp_path / "again").read_bytes()
        == (tmp_path / "short.engine").read_bytes()
        == (tmp_path / "picked").read_bytes()
    )

    engine = tmp_path / "engine"
    assert (
        "one plan for each"
        in ridgeline("build", model, "-o", engine, *plans, *plans[:2], *RANGE, expect=2).stderr
    )
    ridgeline("build", model, "-o", engine, *plans, *RANGE)
    shown = ridgeline("inspect", engine, "--json").json
    assert [plan["shapes"]["x"] for plan in shown["flexible"]["plans"]] == [[1, 4, 16], [4, 32, 16]]
    assert all(plan["evidence"] for plan in shown["flexible"]["plans"]) and shown["layers"]
    assert shown["flexible"]["max_shapes"]["weight"] == [4, 40, 1]
    assert max(losses(ridgeline, engine, model, [sample(1, 4), sample(3, 7), sample(4, 32)])) < 1e-4
    small, large = (
        ridgeline("bench", engine, "--shape", s, "--seconds", 0, "--json").json for s in RANGE[1::2]
    )
    assert small["memory"]["arena"] < large["memory"]["arena"]


def test_a_calibrated_route_carries_over_to_other_shapes(ridgeline, model, tmp_path):
    data = save_samples(tmp_path / "data", [sample(4, 32) for _ in range(4)])
    engine = tmp_path / "engine"
    ridgeline("build", model, "-o", engine, "--device", "cpu", "--precision", "int8", "--data", data, *RANGE)
    layers = ridgeline("bench", engine, "--shape", "x:2x9x16", "--profile", "--seconds", 0, "--json").json[
        "layers"
    ]
    assert "int8" in [layer["precision"] for layer in layers]
    assert 1e-4 < losses(ridgeline, engine, model, [sample(2, 9)])[0] < 0.1


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_new_shapes_share_their_tensor_core_kernels(ridgeline, device, model, tmp_path):
    def shared(shape):
        flags = ["--shape", shape, "--profile", "--seconds", 0, "--json"]
        tactics = [one["tactic"] for one in ridgeline("bench", engine, *flags).json["layers"]]
        return any("any_size" in one for one in tactics if one.startswith(("tma", "wgmma", "mma", "flash")))

    engine = tmp_path / "engine"
    build = ["build", model, "-o", engine, "--device", device, *RANGE]
    route = "--route=-precision=fp16"
    ridgeline(*build, route)
    assert shared("x:3x33x16") and shared("x:4x40x16")
    assert max(losses(ridgeline, engine, model, [sample(3, 33), sample(2, 32), sample(1, 17)])) < 3e-3
    ridgeline(*build, route + " -exact_sizes=on")
    assert not shared("x:3x33x16")


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_warmed_engine_compiles_nothing_for_its_shapes(ridgeline, device, model, tmp_path):
    engine, env = tmp_path / "engine", {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    narrow = ["--min-shape", "x:1x30x16", "--max-shape", "x:2x33x16"]
    ridgeline("build", model, "-o", engine, "--device", device, "--precision", "fp16", *narrow)
    warmed = ridgeline("warm", engine, "--json", env=env).json
    kernels = set(Path(warmed["cache"]).iterdir())
    assert warmed["skipped"] == 0 and kernels
    data = save_samples(tmp_path / "data", [sample(1, 31), sample(2, 32), sample(2, 33)])
    ridgeline("run", engine, "--data", data, "--out", tmp_path / "out", env=env)
    assert set(Path(warmed["cache"]).iterdir()) == kernels
    assert str(engine) in ridgeline("warm", engine, env={"XDG_CACHE_HOME": str(engine)}, expect=2).stderr


def test_a_profile_is_of_the_shape_that_is_timed(ridgeline, device, tmp_path):
    inputs = [helper.make_tensor_value_info("x", 1, ["rows", 256])]
    model = text_model(tmp_path / "model.onnx", "y = MatMul(x, w)", inputs, ["y"], {"w": normal(256, 256)})
    ridgeline(
        "build",
        model,
        "-o",
        tmp_path / "engine",
        "--device",
        device,
        "--precision",
        "tf32" if device == "cuda" else "fp32",
    )
    flags = ["--profile", "--seconds", 0, "--json", "--shape"]
    (few,), (many,) = (
        ridgeline("bench", tmp_path / "engine", *flags, f"x:{rows}x256").json["layers"] for rows in (1, 4096)
    )
    assert many["flops"] == 4096 * few["flops"]
    assert device == "cpu" or few["tactic"] != many["tactic"]


def test_warming_a_cpu_engine_does_nothing(ridgeline, model, tmp_path):
    ridgeline("build", model, "-o", tmp_path / "engine", "--device", "cpu", *RANGE)
    warmed = ridgeline("warm", tmp_path / "engine", "--json").json
    assert (warmed["cache"], warmed["shapes"]) == (None, 0)


@pytest.fixture
def staged(tmp_path):
    """The axes that it sums over, and so its output's rank, are an input."""
    text = "h = MatMul(x, w) [sum] s = ReduceSum<keepdims=0>(h, axes) y = Tanh(s) z = Relu(h)"
    return text_model(tmp_path / "staged.onnx", text, staged_samples()[0], ["y", "z"], {"w": normal(8, 8)})


def staged_samples():
    return [{"x": normal(6, 8), "axes": np.array([axis])} for axis in (0, 1, 0, -1)]


def test_a_staged_engine_runs_and_is_described_timed_and_rebuilt(ridgeline, device, staged, tmp_path):
    engine, plan = tmp_path / "engine", tmp_path / "plan.json"
    ridgeline("build", staged, "-o", engine, "--device", device, "--save-plan", plan)
    assert max(losses(ridgeline, engine, staged, staged_samples())) < 1e-5
    assert ridgeline("inspect", engine, "--json").json["flexible"]["staged"]
    assert "--data" in ridgeline("bench", engine, expect=2).stderr
    assert "'ridgeline run'" in ridgeline("warm", engine, expect=2).stderr
    data = save_samples(tmp_path / "data", staged_samples())
    timed = ridgeline("bench", engine, "--data", data, "--profile", "--seconds", 0, "--json").json
    assert [layer["op"] for layer in timed["layers"]].count("matmul") == 1
    ridgeline("build", staged, "-o", tmp_path / "again", "--plan", plan)
    assert (tmp_path / "again").read_bytes() == engine.read_bytes()


def test_what_a_staged_model_cannot_have_is_refused(ridgeline, staged, tmp_path):
    data = save_samples(tmp_path / "data", staged_samples())
    flags = ["-o", tmp_path / "engine", "--device", "cpu", "--data", data]
    error = ridgeline("tune", staged, *flags, "--tolerance", 0.1, expect=2).stderr
    assert "'sum'" in error and "ridgeline build" in error
    assert "calibrated" in ridgeline("build", staged, *flags, "--precision", "int8", expect=2).stderr
