"""The range guard of engines with calibrated scales, and samples that hold an outlier."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import open_sizes, save_model, save_samples
from test_int8 import Example, residual_net

TOLERANCE = 0.03


def convolutions(folder, channels=16, side=16, batch=2, count=16):
    rng = np.random.default_rng(0)
    shapes = {
        "w0": (channels, 4, 3, 3),
        "w1": (channels, channels // 2, 3, 3),
        "w2": (channels, channels, 3, 3),
    }
    nodes = [
        helper.make_node("Conv", ["x", "w0"], ["a"], "first", pads=[1] * 4),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "w1"], ["c"], "grouped", group=2),
        helper.make_node("Conv", ["c", "w2"], ["y"], "last"),
    ]
    weights = {name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    return Example(folder, nodes, weights, lambda rng: rng.normal(size=(batch, 4, side, side)), count)


def verified(ridgeline, net, change, tolerance=TOLERANCE, expect=0):
    data = save_samples(net.folder / "changed", [{"x": change(x["x"].copy())} for x in net.unseen])
    flags = ["--model", net.model, "--tolerance", tolerance, "--seconds", 0, "--max-latency", "inf", "--json"]
    return ridgeline("verify", net.engine, "--data", data, *flags, expect=expect)


def one_item_times(factor):
    def change(x):
        x[1] *= factor
        return x

    return change


@pytest.mark.parametrize("route", ["", "-smoothing=0.5", "-precision@last=bf16", "-precision@first=fp32"])
def test_calls_far_outside_the_samples_keep_the_tolerance(ridgeline, device, route, tmp_path):
    net = convolutions(tmp_path)
    net.device = device
    if "bf16" in route and "bf16" not in net.build(ridgeline).json["device"]["precisions"]:
        pytest.skip("this device has no BF16")
    net.build(ridgeline, route)
    usual = verified(ridgeline, net, lambda x: x)
    assert usual.json["guard"] == {"calls": 4, "wide_calls": 0, "wide_samples": []}
    assert "calibrated" not in usual.stderr
    for change in (lambda x: 10 * x, lambda x: 0.1 * x, lambda x: x - 4, one_item_times(1e20)):
        result = verified(ridgeline, net, change)
        assert result.json["guard"]["wide_calls"] == 4
        assert result.stderr.count("outside what the engine was calibrated on: input 'x'") == 1


def test_one_small_item_is_noticed_but_padding_is_not(ridgeline, device, tmp_path):
    net = convolutions(tmp_path)
    net.device = device
    net.build(ridgeline)
    assert verified(ridgeline, net, one_item_times(0.01)).json["guard"]["wide_calls"] == 4
    assert verified(ridgeline, net, one_item_times(0)).json["guard"]["wide_calls"] == 0


def test_no_guard_leaves_it_out_and_it_adds_few_weights(ridgeline, device, tmp_path):
    net = convolutions(tmp_path, channels=256, side=8, count=4)
    net.device = device
    net.build(ridgeline, "-smoothing=0.5")
    guarded = net.engine.read_bytes()
    ridgeline("build", net.model, "-o", net.engine, "--plan", net.plan)
    assert net.engine.read_bytes() == guarded
    assert "range guard" in ridgeline("inspect", net.engine).stdout
    for from_plan in (True, False):
        if from_plan:
            ridgeline("build", net.model, "-o", net.engine, "--plan", net.plan, "--no-guard")
        else:
            net.compile(ridgeline, "build", "--precision", "int8", "--route=-smoothing=0.5", "--no-guard")
        result = verified(ridgeline, net, lambda x: 10 * x, expect=3).json
        assert result["guard"] is None
        assert result["losses"][0]["loss"] > 0.5
        assert len(guarded) < 1.1 * net.engine.stat().st_size


def test_the_wide_path_has_finer_weights_for_small_layers(ridgeline, device, tmp_path):
    """The first layer's taps cancel on a flat picture, which their rounding would spoil."""
    rng = np.random.default_rng(0)
    edges = rng.normal(size=(16, 4, 3, 3))
    weights = {"w0": edges - edges.mean((1, 2, 3), keepdims=True), "w1": rng.normal(size=(256, 16, 3, 3))}
    nodes = [helper.make_node("Conv", ["x", "w0"], ["a"]), helper.make_node("Conv", ["a", "w1"], ["y"])]
    net = Example(tmp_path, nodes, weights, lambda rng: rng.normal(size=(1, 4, 8, 8)))
    net.device = device
    net.build(ridgeline)
    assert verified(ridgeline, net, lambda x: x + 50).json["guard"]["wide_calls"] == 4


@pytest.mark.parametrize("kind", ["tune", "open", "widened"])
def test_tuned_and_flexible_engines_have_it(ridgeline, device, kind, tmp_path):
    net = convolutions(tmp_path)
    net.device = device
    if kind == "tune":
        trials = net.compile(ridgeline, "tune", "--tolerance", 1, "--routes=-precision=int8").json["trials"]
        # Whichever was the faster, only INT8 fits this.
        ridgeline("pick", f"{net.engine}.study", "--max-memory", trials[1]["memory_bytes"], "-o", net.engine)
    else:
        open_sizes(net.model, lambda axis: axis != 1)
        shapes = ["--shape", "x:2x4x16x16", "--max-shape", "x:4x4x32x32"] if kind == "widened" else []
        net.compile(ridgeline, "build", "--precision", "int8", *shapes)
        net.unseen = [
            {"x": np.tile(x["x"], (k % 2 + 1, 1, 2, 1))[:, :, : 17 + k]} for k, x in enumerate(net.unseen)
        ]
    for factor in (1, 10, 0.1):
        result = verified(ridgeline, net, lambda x, factor=factor: factor * x)
        assert result.json["guard"]["wide_calls"] == (0 if factor == 1 else 4)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_dark_pictures_are_noticed_and_other_inputs_are_not_watched(ridgeline, device, dtype, tmp_path):
    rng = np.random.default_rng(0)
    nodes = [
        helper.make_node("Cast", ["x"], ["pixels"], to=TensorProto.FLOAT),
        helper.make_node("Conv", ["pixels", "w"], ["features"]),
        helper.make_node("Mul", ["features", "gain"], ["y"]),
    ]

    def samples(most, gain):
        gain = np.full((1, 8, 1, 1), gain, np.float32)
        return [{"x": rng.uniform(0, most, (1, 4, 16, 16)).astype(dtype), "gain": gain} for _ in range(4)]

    weights = {"w": rng.normal(size=(8, 4, 3, 3)).astype(np.float32)}
    model = save_model(tmp_path / "model.onnx", nodes, samples(255, 1)[0], ["y"], weights)
    flags = ["--data", save_samples(tmp_path / "data", samples(255, 1)), "--device", device, "--json"]
    built = ridgeline("build", model, "-o", tmp_path / "engine", "--precision", "int8", *flags).json
    assert [bounds["input"] for bounds in built["guard"]] == ["x"]
    data = save_samples(tmp_path / "new", samples(255, 1000)[:1] + samples(20, 1)[:1])
    flags = ["--model", model, "--tolerance", TOLERANCE, "--seconds", 0, "--json"]
    guard = ridgeline("verify", tmp_path / "engine", "--data", data, *flags).json["guard"]
    assert guard["wide_samples"] == ["sample_1"]


@pytest.mark.parametrize("route", ["", "-calibration=max", "-error_budget=0.1"])
@pytest.mark.parametrize("where", [np.s_[1, 2, 3, 4], np.s_[:]], ids=["one_element", "whole_sample"])
def test_an_outlier_in_one_sample_does_not_ruin_the_engine(ridgeline, device, route, where, tmp_path):
    net = convolutions(tmp_path)
    net.device = device
    net.samples[0]["x"][where] *= 1e30
    save_samples(net.data, net.samples)
    result = net.build(ridgeline, route)
    assert "input 'x' reaches" in result.stderr
    assert result.json["evidence"]["losses"][0]["loss"] < TOLERANCE
    for layer in result.json.get("spared", []):
        assert "error of 0.0" in layer["reason"] or "saves no time" in layer["reason"]
    assert (verified(ridgeline, net, lambda x: x).json["guard"] or {}).get("wide_calls", 0) == 0


def test_bounds_that_make_no_sense_are_refused(ridgeline, tmp_path):
    net = residual_net(tmp_path)
    net.build(ridgeline)
    plan = json.loads(net.plan.read_text())
    for wrong, message in (({"high": -1}, "bounds of input 'x'"), ({"input": "z"}, "guards 'z'")):
        net.plan.write_text(json.dumps(plan | {"guard": [plan["guard"][0] | wrong]}))
        assert message in ridgeline("build", net.model, "-o", net.engine, "--plan", net.plan, expect=2).stderr
