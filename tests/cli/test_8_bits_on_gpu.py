"""INT8 and FP8 on a GPU's tensor cores, with the quantisation fused into the layers around them."""

import numpy as np
import pytest
from onnx import helper

from harness import open_sizes
from test_int8 import STATIC, Example, chain_with_an_outlier, residual_net

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)
LOSSES = {"int8": 0.04, "fp8": 0.12}


def transformer_block(folder):
    rng = np.random.default_rng(0)
    node = helper.make_node
    weights = {f"w{name}": rng.normal(0, 0.1, (96, 96)) for name in "qkvoz"}
    weights |= {"gain": rng.uniform(0.5, 2, 96), "shift": rng.normal(0, 0.3, 96)}
    nodes = [
        node("Constant", [], ["heads"], value_ints=[2, 70, 3, 32]),
        node("Constant", [], ["rows"], value_ints=[2, 70, 96]),
        node("LayerNormalization", ["x", "gain", "shift"], ["n"], "first_norm"),
    ]
    for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        nodes += [
            node("MatMul", ["n", f"w{name}"], [f"{name}0"], name),
            node("Reshape", [f"{name}0", "heads"], [f"{name}1"]),
            node("Transpose", [f"{name}1"], [name], perm=order),
        ]
    weights["wq"] /= 8
    nodes += [
        node("MatMul", ["q", "k"], ["scores"]),
        node("Softmax", ["scores"], ["p"], axis=-1),
        node("MatMul", ["p", "v"], ["a"]),
        node("Transpose", ["a"], ["b"], perm=[0, 2, 1, 3]),
        node("Reshape", ["b", "rows"], ["c"]),
        node("MatMul", ["c", "wo"], ["d"], "out"),
        node("Add", ["d", "n"], ["e"]),
        node("LayerNormalization", ["e", "gain", "shift"], ["f"], "second_norm"),
        node("MatMul", ["f", "wz"], ["y"], "last"),
    ]
    return Example(folder, nodes, weights, lambda rng: rng.normal(size=(2, 70, 96)))


def build(ridgeline, net, precision, *flags):
    net.device = "cuda"
    result = net.compile(ridgeline, "build", "--precision", precision, *flags, expect=None)
    if precision == "fp8" and "has no fp8" in result.stderr:
        pytest.skip("this GPU has no FP8")
    assert result.code == 0, result.stderr


@pytest.mark.parametrize("precision", LOSSES)
def test_convolutions_run_in_8_bits_and_the_plan_rebuilds_them(ridgeline, device, precision, tmp_path):
    net = residual_net(tmp_path)
    build(ridgeline, net, precision, "--select", "measure", f"--route={STATIC} -fuse_stem=off")
    layers = net.products(ridgeline)
    assert [layer["precision"] for layer in layers.values()] == [precision, "fp16", precision, precision]
    assert layers["depthwise"]["precision_cause"] == "kept_wide"
    assert not any(layer["tactic"].startswith("generated") for layer in layers.values())
    assert 1e-4 < net.loss(ridgeline) < LOSSES[precision]
    ridgeline("build", net.model, "-o", tmp_path / "again", "--plan", net.plan)
    assert (tmp_path / "again").read_bytes() == net.engine.read_bytes()


@pytest.mark.parametrize("route", ["", "-smoothing=0.5 -bias_correction=on -select=exhaustive"])
@pytest.mark.parametrize("precision", LOSSES)
def test_a_transformer_quantises_in_no_pass_of_its_own(ridgeline, device, precision, route, tmp_path):
    net = transformer_block(tmp_path)
    build(ridgeline, net, precision, f"--route={STATIC} {route}")
    layers = ridgeline("inspect", net.engine, "--json").json["layers"]
    assert [layer["op"] for layer in layers] == ["norm", "matmul", "attention", "matmul", "norm", "matmul"]
    assert {layer["precision"] for layer in layers if layer["op"] == "matmul"} == {precision}
    assert 1e-3 < net.loss(ridgeline) < LOSSES[precision]


@pytest.mark.parametrize("route", ["", "-select=exhaustive", "-wgmma=off -tma=off"])
@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("precision", LOSSES)
def test_norms_find_the_scales_of_their_rows(ridgeline, device, precision, is_open, route, tmp_path):
    net = transformer_block(tmp_path)
    if is_open:
        open_sizes(net.model, lambda axis: axis == 0)
    build(ridgeline, net, precision, f"--route=-input_scales=token {route}")
    layers = ridgeline("inspect", net.engine, "--json").json["layers"]
    assert [layer["precision"] for layer in layers] == [precision, "fp16", precision, precision]
    assert not any(layer["tactic"].startswith("generated") for layer in layers)
    assert 1e-3 < net.loss(ridgeline) < LOSSES[precision]


def test_fp8_holds_an_outlier_that_int8_cannot(ridgeline, device, tmp_path):
    net = chain_with_an_outlier(tmp_path)
    build(ridgeline, net, "int8", f"--route={STATIC}")
    assert net.loss(ridgeline) > 0.3
    build(ridgeline, net, "fp8")
    assert net.loss(ridgeline) < LOSSES["fp8"]
