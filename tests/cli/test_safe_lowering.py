"""What stays wide under FP16, why, and the samples that it is judged by."""

import json

import numpy as np
import onnx
import pytest

from fragile_models import FRAGILE, IMAGE, ROWS, Net
from harness import load_outputs, reference_outputs, rel_l2, save_samples
from test_cases import ACCEPTED, CASES, FOLDER, assert_holds, compile_case

NARROW_CASES = [
    "activation_past_fp16",
    "epsilon_below_fp16",
    "int64_is_exact",
    "length_through_float",
    "mask_of_float_min",
    "scores_past_fp16",
    "spelled_out_layernorm",
    "two_fragile_layers",
]
UNFUSED = (
    "-fuse_attention=off -recognise_norms=off -fuse_pointwise=off -fold_scales=off -residual_into=none "
    "-fuse_conv_residual=off -fuse_conv_activation=off -fuse_matmul_activation=off -merge_matmuls=off"
)


@pytest.fixture
def narrow(device):
    """A device with FP16. The reference device, which rounds as a GPU stores, stands in for the CPU."""
    return "reference" if device == "cpu" else device


def build(ridgeline, device, model, *flags):
    engine = model.with_name("engine")
    ridgeline("build", model, "-o", engine, "--device", device, *flags)
    return engine


def layers_of(ridgeline, engine):
    """The layer of each ONNX node, copies aside."""
    layers = ridgeline("inspect", engine, "--json").json["layers"]
    return {node: x for x in layers if x["precision_cause"] != "copy" for node in x["nodes"]}


def wide_products(ridgeline, engine, model):
    products = {node.name for node in onnx.load(model).graph.node if node.op_type in ("Conv", "MatMul")}
    return {node for node, x in layers_of(ridgeline, engine).items() if x["precision"] == "fp32"} & products


def loss_on(ridgeline, engine, model, inputs):
    folder = engine.parent
    ridgeline("run", engine, "--data", save_samples(folder / "unseen", [inputs]), "--out", folder / "out")
    return rel_l2(load_outputs(folder / "out")[0], reference_outputs(model, inputs)[0])


@pytest.mark.parametrize("route", ["", UNFUSED], ids=["fused", "unfused"])
@pytest.mark.parametrize("name", NARROW_CASES)
def test_case_holds_in_fp16(ridgeline, narrow, name, route, tmp_path):
    compile_case(ridgeline, "build", name, narrow, tmp_path, f"--route=-precision=fp16 {route}")
    assert_holds(ridgeline, name, tmp_path / "engine", tmp_path / "out")


@pytest.mark.parametrize("name", NARROW_CASES)
def test_a_cases_fp16_route_is_eligible(ridgeline, narrow, name, tmp_path):
    flags = ["--metric", CASES[name]["metric"], "--tolerance", CASES[name]["tolerance"], "--json"]
    routes = ["--routes=-precision=[fp32|fp16]", "--search", "full"]
    compile_case(ridgeline, "tune", name, narrow, tmp_path, *flags, *routes, "--study", "study")
    trials = ridgeline("inspect", tmp_path / "study", "--json").json["trials"]
    assert any("fp16" in trial["route"] for trial in trials)
    assert all(trial["same_plan_as"] or trial["loss"] <= CASES[name]["tolerance"] for trial in trials)


def test_only_the_fragile_layers_are_wide(ridgeline, narrow, tmp_path):
    result = compile_case(ridgeline, "build", "two_fragile_layers", narrow, tmp_path, "--precision", "fp16")
    wide = wide_products(ridgeline, tmp_path / "engine", FOLDER / "two_fragile_layers/model.onnx")
    assert wide == {"layer3", "layer4", "layer20", "layer21"}
    assert all(name in result.stdout for name in wide)


@pytest.mark.parametrize("name", ACCEPTED)
def test_case_stays_finite_and_exact_in_bf16(ridgeline, device, name, tmp_path):
    result = compile_case(ridgeline, "build", name, device, tmp_path, "--precision", "bf16", expect=None)
    if "has no bf16" in result.stderr:
        compile_case(ridgeline, "build", name, "reference", tmp_path, "--precision", "bf16")
    ridgeline("run", tmp_path / "engine", "--data", FOLDER / name, "--out", tmp_path / "out")
    for sample in (FOLDER / name).glob("test_data_set_*"):
        for i, got in enumerate(load_outputs(tmp_path / "out", sample.name)):
            want = onnx.numpy_helper.to_array(onnx.load_tensor(sample / f"output_{i}.pb"))
            assert got.shape == want.shape
            assert np.isfinite(got).all() if want.dtype.kind == "f" else np.array_equal(got, want)


@pytest.mark.parametrize("route", ["", UNFUSED], ids=["fused", "unfused"])
@pytest.mark.parametrize("name", FRAGILE)
def test_just_what_is_fragile_stays_wide(ridgeline, narrow, name, route, tmp_path):
    net = Net()
    expected = FRAGILE[name](net)
    model, data = net.save(tmp_path)
    engine = build(ridgeline, narrow, model, f"--route=-precision=fp16 {route}", "--data", data)
    assert loss_on(ridgeline, engine, model, net.draw()) < 0.005
    wide = wide_products(ridgeline, engine, model)
    only_when_fused = {"scores", "mix", "branch"} if route else set()
    assert expected - only_when_fused <= wide <= expected


def test_one_sample_is_enough_and_leaves_headroom(ridgeline, narrow, tmp_path):
    net = Net()
    net.linear("shrink", net.linear("grow", net.input("x", ROWS), 100), 0.01)
    model, data = net.save(tmp_path, scales=(1, 70, 1))
    engine = build(ridgeline, narrow, model, "--precision", "fp16", "--data", data)
    peak = np.abs(np.load(data / "sample_1.npz")["x"] @ net.weights["grow.1"]).max()
    assert peak < 65504
    reason = layers_of(ridgeline, engine)["grow"]["precision_reason"]
    assert float(reason.split("up to ")[1].split(",")[0]) == pytest.approx(peak, rel=1e-3)
    assert loss_on(ridgeline, engine, model, net.draw(300)) < 0.005


def test_a_plan_rebuilds_what_the_samples_decided(ridgeline, narrow, tmp_path):
    net = Net()
    FRAGILE["convolution_with_epilogue"](net)
    model, data = net.save(tmp_path)
    plan = tmp_path / "plan"
    first = build(ridgeline, narrow, model, "--precision", "fp16", "--data", data, "--save-plan", plan)
    content = first.read_bytes()
    first.unlink()
    assert json.loads(plan.read_text())["fragile"]
    assert build(ridgeline, narrow, model, "--plan", plan).read_bytes() == content


def test_samples_change_nothing_where_nothing_is_fragile(ridgeline, narrow, tmp_path):
    net = Net()
    x = net.input("x", ROWS)
    mask = net.op("Mul", "mask", net.op("Relu", "hide", net.input("m", (16,))), np.array(-1e30, np.float32))
    x = net.attention(net.linear("q", x), net.linear("k", x), net.linear("v", x))
    net.op("Softmax", "y", net.op("Add", "masked", net.op("Transpose", "t", x, perm=[0, 2, 1]), mask))
    model, data = net.save(tmp_path)
    plans = []
    for flags in (["--data", data], []):
        build(ridgeline, narrow, model, "--precision", "fp16", "--save-plan", tmp_path / "plan", *flags)
        plans.append(json.loads((tmp_path / "plan").read_text()) | {"evidence": None, "evidence_for": None})
    assert plans[0] == plans[1]


def test_inspect_says_why_each_layer_has_its_precision(ridgeline, narrow, tmp_path):
    net = Net()
    x = net.linear("pinned", net.linear("plain", net.input("x", ROWS, 300)))
    net.op("ArgMax", "best", net.linear("grow", x, 300))
    model, data = net.save(tmp_path)
    engine = build(ridgeline, narrow, model, "--route=-precision=fp16 -precision@pin*=bf16", "--data", data)
    layers = layers_of(ridgeline, engine)
    causes = {node: layer["precision_cause"] for node, layer in layers.items()}
    assert causes == {"plain": "route", "pinned": "pinned", "grow": "kept_wide", "best": "exact"}
    assert "-precision@pin*=bf16" in layers["pinned"]["precision_reason"]
    text = ridgeline("inspect", engine).stdout
    assert all(layer["precision_reason"] in text for layer in layers.values())
    assert layers_of(ridgeline, build(ridgeline, narrow, model))["grow"]["precision_cause"] == "model"


def every_fusion():
    net = Net()
    image = net.input("x", IMAGE)
    x = net.op("Mul", "scale", net.conv("conv", image), net.normal((8, 1, 1)))
    x = net.op("Add", "skip", net.op("Add", "shift", x, net.normal((8, 1, 1))), image)
    x = net.op("Reshape", "rows", net.op("Relu", "relu", x), np.array([1, 9, 32]))
    mixed = net.attention(net.linear("q", x), net.linear("k", x), net.linear("v", x))
    y = net.op("Add", "bias", net.linear("out", mixed), net.normal((32,)))
    y = net.linear("up", net.norm("norm", net.op("Add", "residual", y, x)))
    y = net.op("Mul", "silu", y, net.op("Sigmoid", "sigmoid", y))
    net.linear("last", net.op("Cos", "cos", net.op("Sin", "sin", y)))
    return net


@pytest.mark.parametrize(
    "node", [node.name for node in every_fusion().nodes if node.op_type not in ("Reshape", "Transpose")]
)
def test_a_pin_holds_through_fusion(ridgeline, narrow, node, tmp_path):
    model, _ = every_fusion().save(tmp_path)
    engine = build(ridgeline, narrow, model, f"--route=-precision=fp16 -precision@{node}=fp32")
    layers = layers_of(ridgeline, engine)
    assert (layers[node]["precision"], layers[node]["precision_cause"]) == ("fp32", "pinned")
    assert all(x["precision"] == "fp16" for x in layers.values() if node not in x["nodes"])

    layers = layers_of(ridgeline, build(ridgeline, narrow, model, f"--route=-precision@{node}=fp16"))
    assert all(x["precision"] == "fp32" for x in layers.values() if node not in x["nodes"])
    if layers[node]["op"] != "pointwise":  # whose arithmetic is FP32 under every precision
        assert (layers[node]["precision"], layers[node]["precision_cause"]) == ("fp16", "pinned")


@pytest.fixture(params=[["build", "--precision", "fp16"], ["tune", "--tolerance", "0.01", "--budget", "0.5"]])
def judge(request, ridgeline, tmp_path):
    """Runs a command that judges precision by a good sample and by one with `changes`."""

    def run(changes, expect=0, rows=4):
        net = Net()
        net.op(
            "Mul", "y", net.linear("linear", net.input("tokens", (rows, 32))), net.input("mask", (rows, 1))
        )
        model, data = net.save(tmp_path)
        save_samples(data, [net.draw(), net.draw() | changes])
        flags = ["-o", tmp_path / "engine", "--device", "reference", "--data", data]
        result = ridgeline(request.param[0], model, *request.param[1:], *flags, expect=expect)
        assert (tmp_path / "engine").exists() == (expect == 0)
        return result.stderr

    return run


def test_nan_in_a_sample_is_refused(judge):
    message = judge({"mask": np.array([[1], [np.nan], [0], [1]], np.float32)}, expect=2)
    assert all(word in message for word in ("sample_1.npz", "'mask'", "NaN"))


def test_empty_samples_are_refused(judge):
    message = judge({}, expect=2, rows=0)
    assert all(word in message for word in ("sample_0.npz", "'tokens'", "empty"))


def test_a_constant_sample_gets_a_warning(judge):
    message = judge({"tokens": np.zeros((4, 32), np.float32), "mask": np.ones((4, 1), np.float32)})
    assert all(word in message for word in ("sample_1.npz", "'tokens'", "constant"))


def test_a_constant_mask_beside_varying_inputs_is_normal(judge):
    assert "sample_1" not in judge({"mask": np.ones((4, 1), np.float32)})
