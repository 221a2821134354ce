"""Weights in 8 and 4 bits, scales that follow the input, and rounding by error feedback."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime import quantization

from harness import open_sizes, save_model, save_samples
from test_int8 import WITHOUT_VNNI, Example, chain_with_an_outlier, one_matmul


def plain_layer(folder, device="cpu", rows=8):
    weights = np.random.default_rng(0).normal(size=(256, 512))
    net = one_matmul(folder, weights, lambda rng: rng.normal(size=(rows, 256)))
    net.device = device
    return net


def loss_under(ridgeline, net, route, **options):
    net.compile(ridgeline, "build", f"--route={route}", **options)
    return net.loss(ridgeline, **options)


@pytest.mark.parametrize("env", [{}, WITHOUT_VNNI], ids=["native", "without_vnni"])
def test_scales_follow_each_token_and_need_no_guard(ridgeline, device, env, tmp_path):
    net = plain_layer(tmp_path, device, rows=24)
    assert not net.build(ridgeline, "-fallback=fp32", env=env).json.get("guard")
    assert "scales" not in json.loads(net.plan.read_text())
    layer = net.products(ridgeline)["layer"]
    assert (layer["op"], layer["precision"]) == ("packed_matmul", "int8")
    net.unseen = [{"x": x["x"] * np.float32(10.0 ** (6 * k - 9))} for k, x in enumerate(net.unseen)]
    save_samples(tmp_path / "unseen", net.unseen)
    assert 1e-3 < net.loss(ridgeline, env=env) < 0.012


def test_a_rotation_spreads_the_outliers_of_a_channel(ridgeline, device, tmp_path):
    sizes = np.where(np.arange(256) == 5, 60, 1)
    weights = np.random.default_rng(0).normal(size=(256, 64)) / sizes[:, None]
    net = one_matmul(tmp_path, weights, lambda rng: rng.normal(size=(32, 256)) * sizes)
    net.device = device
    usual = loss_under(ridgeline, net, "-precision=int8")
    assert usual < loss_under(ridgeline, net, "-precision=int8 -rotation=off") / 2
    assert usual < loss_under(ridgeline, net, "-precision=int8 -input_scales=static") / 4


def test_one_step_for_a_long_row_loses_little_more_than_one_for_each_block(ridgeline, tmp_path):
    sizes = np.where(np.arange(2048) == 5, 300, 1)
    weights = np.random.default_rng(0).normal(size=(2048, 16)) / sizes[:, None]
    net = one_matmul(tmp_path, weights, lambda rng: rng.normal(size=(32, 2048)) * sizes)
    by_blocks = loss_under(ridgeline, net, "-precision=int8 -input_scales=block")
    assert loss_under(ridgeline, net, "-precision=int8 -input_scales=token") < 2 * by_blocks


def test_a_residual_that_is_broadcast_is_added(ridgeline, device, tmp_path):
    rng = np.random.default_rng(0)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"], "layer"),
        helper.make_node("Add", ["a", "places"], ["b"]),
        helper.make_node("Relu", ["b"], ["y"]),
    ]
    weights = {"w": rng.normal(0, 0.1, (64, 32)), "places": rng.normal(size=(20, 32))}
    net = Example(tmp_path, nodes, weights, lambda rng: rng.normal(size=(3, 20, 64)))
    net.device = device
    for route in ("-precision=int8", "-weight_precision=int8"):
        assert 1e-3 < loss_under(ridgeline, net, route) < 0.01


def test_a_nan_reaches_its_own_token_and_no_other(ridgeline, device, tmp_path):
    net = plain_layer(tmp_path, device, rows=24)
    net.build(ridgeline)
    x = net.unseen[0]["x"].copy()
    x[3, 7] = np.nan
    ridgeline(
        "run", net.engine, "--data", save_samples(tmp_path / "nan", [{"x": x}]), "--out", tmp_path / "out"
    )
    y = np.load(tmp_path / "out/sample_0/output_0.npy")
    assert np.isnan(y[3]).all() and np.isfinite(np.delete(y, 3, 0)).all()


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("bits", "share", "least", "most"), [(8, 0.3, 0.004, 0.009), (4, 0.2, 0.05, 0.1)])
def test_weights_alone_stay_packed_in_the_file_and_in_memory(
    ridgeline, device, is_open, bits, share, least, most, tmp_path
):
    net = plain_layer(tmp_path, device)
    if is_open:
        open_sizes(net.model, lambda axis: axis == 0)
    ridgeline(
        "build", net.model, "-o", net.engine, "--device", device, f"--route=-weight_precision=int{bits}"
    )
    assert net.engine.stat().st_size < share * net.model.stat().st_size
    layer = net.products(ridgeline)["layer"]
    assert (layer["precision"], layer["inputs"][1]["type"]) == ("fp32", "u8")
    assert f"{bits}-bit weights" in layer["precision_reason"]
    assert least < net.loss(ridgeline) < most


def test_a_table_is_packed_unless_the_route_keeps_it_wide(ridgeline, device, tmp_path):
    table = np.random.default_rng(0).normal(size=(4096, 64))
    nodes = [
        helper.make_node("Cast", ["x"], ["ids"], to=onnx.TensorProto.INT64),
        helper.make_node("Gather", ["table", "ids"], ["y"]),
    ]
    net = Example(tmp_path, nodes, {"table": table}, lambda rng: rng.integers(-4096, 4096, (2, 9)))
    net.device = device
    for bits, share, most in ((8, 0.3, 0.008), (4, 0.2, 0.1)):
        assert most / 4 < loss_under(ridgeline, net, f"-weight_precision=int{bits}") < most
        assert net.engine.stat().st_size < share * net.model.stat().st_size
    assert loss_under(ridgeline, net, "-weight_precision=int4 -narrow_tables=off") == 0


def alike_inputs(rng, rows, depth):
    """Inputs that vary together, as a trained network's do."""
    directions = np.random.default_rng(5).normal(size=(8, depth))
    return rng.normal(size=(rows, 8)) @ directions + 0.2 * rng.normal(size=(rows, depth))


@pytest.mark.parametrize("route", ["-weight_precision=int4", "-precision=int8 -weight_precision=int4"])
def test_feeding_errors_back_lowers_the_loss_on_unseen_inputs(ridgeline, device, route, tmp_path):
    weights = np.random.default_rng(0).normal(size=(256, 64))
    net = one_matmul(tmp_path, weights, lambda rng: alike_inputs(rng, 64, 256))
    net.device = device
    nearest = loss_under(ridgeline, net, route)
    assert loss_under(ridgeline, net, f"{route} -weight_rounding=gptq") < nearest / 2
    ridgeline("build", net.model, "-o", tmp_path / "again", "--plan", net.plan)
    assert (tmp_path / "again").read_bytes() == net.engine.read_bytes()
    flags = ["-o", net.engine, "--device", device, f"--route={route} -weight_rounding=gptq"]
    assert "--data" in ridgeline("build", net.model, *flags, expect=2).stderr


@pytest.mark.parametrize("smoothing", ["off", "0.5"])
def test_a_convolution_feeds_its_errors_back_too(ridgeline, device, smoothing, tmp_path):
    weights = np.random.default_rng(0).normal(size=(16, 32, 3, 3))
    # A large weight that meets only zeros makes the steps of the others coarse.
    weights[:, 0, 0, 0] = 40
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], "layer", strides=[2, 1])]

    def image(rng):
        channels = np.repeat(np.repeat(alike_inputs(rng, 4, 32)[:, :, None, None], 9, 2), 9, 3)
        return (channels + 0.1 * rng.normal(size=channels.shape)) * (np.arange(32) > 0)[:, None, None]

    net = Example(tmp_path, nodes, {"w": weights}, image, count=64)
    net.device = device
    route = f"-precision=int8 -calibration=max -smoothing={smoothing}"
    nearest = loss_under(ridgeline, net, route)
    assert loss_under(ridgeline, net, f"{route} -weight_rounding=gptq") < 0.7 * nearest


def test_an_error_budget_holds_with_any_forms_and_its_plan_rebuilds_it(ridgeline, device, tmp_path):
    net = chain_with_an_outlier(tmp_path)
    net.device = device
    assert loss_under(ridgeline, net, "-precision=int8") > 0.1
    assert loss_under(ridgeline, net, "-precision=int8 -error_budget=0.04") < 0.05
    ridgeline("build", net.model, "-o", tmp_path / "again", "--plan", net.plan)
    assert (tmp_path / "again").read_bytes() == net.engine.read_bytes()
    assert loss_under(ridgeline, net, "-weight_precision=int4 -error_budget=0") < 1e-5


def test_tune_narrows_weights_only_with_samples_and_leave_to(ridgeline, tmp_path):
    net = plain_layer(tmp_path)

    def narrows(*flags):
        found = ridgeline(
            "tune",
            net.model,
            "-o",
            net.engine,
            "--device",
            "cpu",
            "--dry-run",
            "--search",
            "fast",
            "--json",
            *flags,
        )
        return any("weight_precision" in route or "gptq" in route for route in found.json["routes"])

    assert narrows("--data", net.data)
    assert not narrows() and not narrows("--data", net.data, "--precision", "fp32")
    trials = net.compile(
        ridgeline, "tune", "--tolerance", 0.01, "--routes=-weight_precision=[same|int4]"
    ).json["trials"]
    assert next(trial for trial in trials if "int4" in trial["route"])["status"] == "over_tolerance"


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_model_keeps_its_8_bits(ridgeline, device, per_channel, tmp_path):
    net = plain_layer(tmp_path, device)
    quantised = tmp_path / "quantised.onnx"
    quantization.quantize_dynamic(net.model, quantised, per_channel=per_channel, reduce_range=True)
    net.model = quantised
    assert loss_under(ridgeline, net, "") < 1e-6
    [layer] = net.products(ridgeline).values()
    assert (layer["op"], layer["precision"]) == ("packed_matmul", "int8" if device == "cpu" else "fp32")


@pytest.mark.parametrize("scale", [0, -1, np.inf, np.nan])
def test_a_scale_that_cannot_be_one_is_named(ridgeline, scale, tmp_path):
    nodes = [helper.make_node("QuantizeLinear", ["x", "the step"], ["y"])]
    model = save_model(
        tmp_path / "m.onnx", nodes, {"x": np.ones(4, np.float32)}, ["y"], {"the step": np.float32(scale)}
    )
    assert "'the step' holds" in ridgeline("build", model, "-o", tmp_path / "engine", expect=2).stderr


def test_blocks_that_do_not_fit_are_named(ridgeline, tmp_path):
    nodes = [helper.make_node("DequantizeLinear", ["x", "steps"], ["y"], axis=1, block_size=16)]
    given, weights = {"x": np.ones((2, 64), np.int8)}, {"steps": np.ones((2, 3), np.float32)}
    model = save_model(tmp_path / "m.onnx", nodes, given, ["y"], weights, opset=21)
    message = ridgeline("build", model, "-o", tmp_path / "engine", expect=2).stderr
    assert "'steps'" in message and "blocks of 16" in message
