"""`compare`, on faults that are planted in one layer."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import reference_outputs, save_model, save_samples
from small_models import conv_net

node = helper.make_node
WIDTH = 32


def chain(path, faults=None, layers=100):
    """Rotations with residuals. `faults` gives some layers a factor on one column of their weights."""
    rng = np.random.default_rng(0)
    nodes, weights = [], {}
    for i in range(layers):
        weights[f"w{i}"] = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0].astype(np.float32)
        weights[f"w{i}"][:, 3] *= (faults or {}).get(i, 1)
        nodes.append(node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"], f"dense{i}"))
        nodes.append(node("LeakyRelu", [f"p{i}"], [f"x{i + 1}"], f"leak{i}", alpha=0.9))
    rows = helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["rows", WIDTH])
    return save_model(path, nodes, [rows], [f"x{layers}"], weights)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rng = np.random.default_rng(1)
    samples = [{"x0": rng.normal(size=(8 + k, WIDTH)).astype(np.float32)} for k in range(8)]
    return save_samples(tmp_path_factory.mktemp("data"), samples)


@pytest.fixture
def compared(ridgeline, device, data, tmp_path):
    def compare(faults, *flags):
        built = chain(tmp_path / "built.onnx", faults)
        ridgeline("build", built, "-o", tmp_path / "engine", "--device", device, "--data", data, *flags)
        return ridgeline(
            "compare", tmp_path / "engine", chain(tmp_path / "model.onnx"), "--data", data, "--json"
        ).json

    return compare


def standing_out(trace):
    return [row["layer"] for row in trace["tensors"] if row["stands_out"]]


def test_a_sound_engine_shows_every_layer_and_no_fault(compared):
    trace = compared({})
    assert [row["tensor"] for row in trace["tensors"]] == [f"x{i + 1}" for i in range(100)]
    assert max(row["error"] for row in trace["tensors"]) < 1e-5
    assert trace["same_weights"]
    assert trace["first"] is None


def test_each_fault_is_told_from_the_error_that_it_passes_on(compared):
    trace = compared({37: 1.01, 80: 3})
    assert standing_out(trace) == ["dense37", "dense80"]
    assert (trace["first"]["tensor"], trace["first"]["onnx_nodes"]) == ("x38", ["dense37", "leak37"])
    assert all(row["error"] > 1e-3 for row in trace["tensors"][37:])
    assert not trace["same_weights"]


def test_the_one_narrow_layer_is_found(compared):
    assert compared({}, "--route", "-precision@dense61=int8")["first"]["layer"] == "dense61"


def test_a_fault_is_found_among_the_rounding_of_8_bits(compared):
    trace = compared({37: -3}, "--precision", "int8", "--route=-input_scales=static")
    assert standing_out(trace) == ["dense37"]
    quantised = [row for row in trace["tensors"] if row["type"] in ("u8", "i8") and not row["stands_out"]]
    assert len(quantised) > 90
    assert 0.005 < np.median([row["own_error"] for row in quantised]) < 0.03


@pytest.mark.parametrize("route", ["", "-conv_layout=blocked", "-precision=int8 -smoothing=0.5"])
def test_images_are_read_in_any_layout_and_outputs_held_to_the_samples(ridgeline, device, route, tmp_path):
    net = conv_net(tmp_path)
    samples = [{**one, "features": 2 * reference_outputs(net.model, one)[1]} for one in net.samples]
    data = save_samples(tmp_path / "doubled", samples)
    ridgeline(
        "build",
        net.model,
        "-o",
        tmp_path / "engine",
        "--device",
        device,
        "--data",
        net.data,
        f"--route={route}",
    )
    trace = ridgeline("compare", tmp_path / "engine", net.model, "--data", data, "--json").json
    assert {"b", "features", "scores"} <= {row["tensor"] for row in trace["tensors"]}
    assert max(row["error"] for row in trace["tensors"]) < (0.1 if "int8" in route else 1e-5)
    assert trace["outputs"] == [{"output": "features", "error": pytest.approx(0.5, abs=0.03)}]


@pytest.mark.parametrize("axes", [np.array([1]), None], ids=["one_graph", "in_stages"])
def test_it_sees_into_a_branch(ridgeline, device, axes, tmp_path):
    def write(path, factor):
        def branch(last):
            return helper.make_graph(
                [last], "branch", [], [helper.make_empty_tensor_value_info(last.output[0])]
            )

        scaled, negated = node("MatMul", ["x", "w"], ["scaled"], "inner"), node("Neg", ["x"], ["negated"])
        nodes = [
            node("If", ["which"], ["chosen"], then_branch=branch(scaled), else_branch=branch(negated)),
            node("ReduceSum", ["chosen", "axes"], ["y"], keepdims=0),
        ]
        weights = {"w": factor * np.eye(4, dtype=np.float32)} | ({} if axes is None else {"axes": axes})
        return save_model(path, nodes, inputs, ["y"], weights)

    inputs = {"x": np.ones((3, 4), np.float32), "which": np.array(True)}
    inputs |= {"axes": np.array([1])} if axes is None else {}
    data = save_samples(tmp_path / "data", [inputs])
    ridgeline("build", write(tmp_path / "bad.onnx", 3), "-o", tmp_path / "engine", "--device", device)
    shown = ridgeline("compare", tmp_path / "engine", write(tmp_path / "model.onnx", 2), "--data", data)
    assert "The error first arises in layer 'inner': 0.5 in tensor 'scaled'" in shown.stdout


def test_another_model_and_no_samples_are_refused(ridgeline, data, tmp_path):
    model, engine = chain(tmp_path / "chain.onnx", layers=2), tmp_path / "engine"
    ridgeline("build", model, "-o", engine, "--device", "cpu")
    assert (
        "'image:0'" in ridgeline("compare", engine, conv_net(tmp_path).model, "--data", data, expect=2).stderr
    )
    assert "--data" in ridgeline("compare", engine, model, expect=2).stderr
