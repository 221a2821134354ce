"""Inputs on which an engine could give a plausible number that the model does not."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import load_outputs, reference_outputs, rel_l2, save_model, save_samples
from small_models import token_net

node = helper.make_node


def run(ridgeline, engine, folder, *samples, expect=0):
    data = save_samples(folder / "new", samples)
    return ridgeline("run", engine, "--data", data, "--out", folder / "out", expect=expect)


@pytest.mark.parametrize("token", [99, 10, -11, 2**40])
def test_a_token_past_the_table_is_refused_by_the_nodes_name(ridgeline, device, tmp_path, token):
    engine, good = tmp_path / "engine", {"ids": np.array([[0, 9, -10, 3]])}
    model = token_net(tmp_path)
    ridgeline("build", model, "-o", engine, "--device", device, "--shape", "ids:1x4")
    result = run(ridgeline, engine, tmp_path, good, {"ids": np.array([[1, token, 2, 3]])}, expect=2)
    assert (
        "sample 'sample_1': node 'lookup' was given an index that is out of range for its 10" in result.stderr
    )
    assert not list((tmp_path / "out").iterdir())
    run(ridgeline, engine, tmp_path, good, good)
    assert rel_l2(load_outputs(tmp_path / "out")[0], reference_outputs(model, good)[0]) < 1e-5


INDEXED = {
    "GatherElements": (["x", "i"], [[0, 1, 2], [3, 4, 0]]),
    "GatherND": (["x", "i"], [[0, 1], [1, 3]]),
    "ScatterElements": (["x", "i", "x"], [[0, 1, 2], [1, 2, 3], [2, 3, 0], [3, 0, -5]]),
    "ScatterND": (["x", "i", "x"], [[0], [1], [2], [4]]),
    "ReverseSequence": (["x", "i"], [1, 5, 2]),
}


@pytest.mark.parametrize("known", [False, True], ids=["given", "constant"])
@pytest.mark.parametrize("operator", INDEXED)
def test_every_operator_that_takes_indices_checks_them(ridgeline, device, tmp_path, operator, known):
    names, indices = INDEXED[operator]
    tensors = {"x": np.ones((4, 3), np.float32), "i": np.array(indices)}
    weights = {"i": tensors.pop("i")} if known else {}
    model = save_model(tmp_path / "m.onnx", [node(operator, names, ["y"], "picker")], tensors, ["y"], weights)
    result = ridgeline(
        "build", model, "-o", tmp_path / "engine", "--device", device, expect=2 if known else 0
    )
    if not known:
        result = run(ridgeline, tmp_path / "engine", tmp_path, tensors, expect=2)
    assert "picker" in result.stderr and "out of range" in result.stderr


def test_tune_refuses_a_sample_with_a_bad_index(ridgeline, device, tmp_path):
    data = save_samples(tmp_path / "data", [{"ids": np.array([[1, 2, 3, k]])} for k in (4, 99)])
    flags = ["-o", tmp_path / "engine", "--device", device, "--data", data, "--tolerance", 0.1]
    result = ridgeline("tune", token_net(tmp_path), *flags, expect=2)
    assert "sample_1" in result.stderr and "lookup" in result.stderr


def two_convolutions(folder, middle):
    """`middle` leads from a to b. The second output does not depend on the convolutions."""
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.2, (16, 16, 3, 3)).astype(np.float32) for name in ("w0", "w1")}
    weights |= {"low": np.float32(0), "high": np.float32(6)}
    nodes = [
        node("Conv", ["x", "w0"], ["a"], pads=[1] * 4, strides=[2, 2]),
        *middle,
        node("Conv", ["b", "w1"], ["c"], pads=[1] * 4),
        node("Relu", ["c"], ["y"]),
        node("Neg", ["x"], ["z"]),
    ]
    samples = [{"x": rng.uniform(0, 1, (2, 16, 12, 12)).astype(np.float32)} for _ in range(4)]
    return save_model(folder / "m.onnx", nodes, samples[0], ["y", "z"], weights), samples


MIDDLES = {
    "relu": ([node("Relu", ["a"], ["b"])], np.nan),
    "clip": ([node("Clip", ["a", "low", "high"], ["b"])], np.nan),
    # No NaN is given: it is made on the way.
    "root": ([node("Sub", ["high", "a"], ["room"]), node("Sqrt", ["room"], ["b"])], 1e3),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8", "fp8"])
@pytest.mark.parametrize("middle", MIDDLES)
def test_a_nan_reaches_the_output_and_the_next_run_is_clean(ridgeline, device, tmp_path, middle, precision):
    nodes, poison = MIDDLES[middle]
    model, samples = two_convolutions(tmp_path, nodes)
    flags = [
        "-o",
        tmp_path / "engine",
        "--device",
        device,
        "--data",
        save_samples(tmp_path / "data", samples),
    ]
    # The first convolution would clip the large value that the root's NaN comes from.
    route = f"--route=-precision={precision}" + (" -precision@Conv_0=fp32" if middle == "root" else "")
    built = ridgeline("build", model, *flags, route, expect=None)
    if built.code == 2 and f"has no {precision}" in built.stderr:
        pytest.skip(built.stderr)
    assert built.code == 0, built.stderr
    spoiled = {"x": samples[0]["x"].copy()}
    spoiled["x"][0, 3, 4, 4] = poison
    run(ridgeline, tmp_path / "engine", tmp_path, spoiled, samples[0])

    y, z = load_outputs(tmp_path / "out")
    assert np.isnan(y[0, :, 2, 2]).all()
    np.testing.assert_allclose(z, -spoiled["x"], rtol=1e-2)
    if precision != "int8":
        assert np.isfinite(y[1]).all()
    assert (
        rel_l2(load_outputs(tmp_path / "out", "sample_1")[0], reference_outputs(model, samples[0])[0]) < 0.2
    )


def masked_attention(folder, form, queries):
    rng = np.random.default_rng(0)
    inputs = {
        name: rng.normal(size=(1, 2, rows, 32)).astype(np.float32)
        for name, rows in zip("qkv", (queries, 24, 24), strict=True)
    }
    inputs["seen"] = np.broadcast_to(np.arange(24) < 17, (1, 1, queries, 24)).copy()
    if form == "operator":
        nodes = [node("Attention", ["q", "k", "v", "seen"], ["y"], scale=1.0)]
        return save_model(folder / "m.onnx", nodes, inputs, ["y"], opset=23), inputs
    nodes = [
        node("Transpose", ["k"], ["kt"], perm=[0, 1, 3, 2]),
        node("MatMul", ["q", "kt"], ["scores"]),
        node("Where", ["seen", "scores", "fill"], ["masked"]),
        node("Softmax", ["masked"], ["p"]),
        node("MatMul", ["p", "v"], ["y"]),
    ]
    return save_model(folder / "m.onnx", nodes, inputs, ["y"], {"fill": np.float32(form)}), inputs


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("form", [-1e9, -np.inf, "operator"])
def test_a_key_that_a_mask_selects_away_may_hold_anything(ridgeline, device, tmp_path, form, queries):
    model, clean = masked_attention(tmp_path, form, queries)
    ridgeline("build", model, "-o", tmp_path / "engine", "--device", device)
    assert "attention" in [
        layer["op"] for layer in ridgeline("inspect", tmp_path / "engine", "--json").json["layers"]
    ]
    unwritten = {**clean, "k": clean["k"].copy()}
    unwritten["k"][:, :, 17:21] = np.array([1e30, np.nan, np.inf, -1e30], np.float32)[:, None]
    run(ridgeline, tmp_path / "engine", tmp_path, unwritten)
    assert rel_l2(load_outputs(tmp_path / "out")[0], reference_outputs(model, clean)[0]) < 1e-5


def test_names_cannot_steer_the_terminal(ridgeline, tmp_path):
    name = "a\nerror: forged\x1b[2J\x9b\u202e"
    x = helper.make_tensor_value_info(name, TensorProto.FLOAT, [4])
    model = save_model(tmp_path / "m.onnx", [node("Relu", [name], [name + "y"], name)], [x], [name + "y"])
    unknown = save_model(tmp_path / "u.onnx", [node("Nope", [name], ["y"], name, domain="some")], [x], ["y"])
    engine, cpu = tmp_path / "engine", ["--device", "reference"]
    results = [
        ridgeline("tune", model, "-o", engine, *cpu, "--tolerance", 0.1, "--routes=-in_place=*"),
        ridgeline("build", unknown, "-o", engine, *cpu, expect=2),
        ridgeline("build", model, "-o", engine, *cpu, "--shape", "z:1", expect=2),
        ridgeline("bench", engine, "--profile", "--seconds", 0.01),
        ridgeline("tactics", model, *cpu),
        *(ridgeline("inspect", file) for file in (model, engine, f"{engine}.study")),
    ]
    for result in results:
        text = result.stdout + result.stderr
        assert "forged" in text
        assert not {"\x1b", "\x9b", "\u202e"} & set(text) and "\nerror: forged" not in text
    as_json = ridgeline("inspect", model, "--json")
    assert as_json.stdout.isascii() and as_json.json["inputs"][0]["name"] == name


def test_a_slip_in_a_plan_is_given_its_line(ridgeline, tmp_path):
    model, plan = token_net(tmp_path), tmp_path / "plan.json"
    flags = ["-o", tmp_path / "engine", "--device", "reference"]
    ridgeline("build", model, *flags, "--shape", "ids:1x4", "--save-plan", plan)
    lines = plan.read_text().splitlines()
    lines[3] += ","
    plan.write_text("\n".join(lines))
    assert "line 4" in ridgeline("build", model, *flags, "--plan", plan, expect=2).stderr


def test_an_index_that_ridgeline_drew_itself_is_no_error(ridgeline, device, tmp_path):
    nodes = [helper.make_node("Add", ["i", "j"], ["k"]), helper.make_node("Gather", ["table", "k"], ["y"])]
    ids = np.zeros(64, np.int64)
    model = save_model(tmp_path / "model.onnx", nodes, {"i": ids, "j": ids}, ["y"], {"table": np.arange(2)})
    ridgeline(
        "tune",
        model,
        "-o",
        tmp_path / "engine",
        "--device",
        device,
        "--tolerance",
        0,
        "--routes=-fuse_bias=off",
    )
    ridgeline("bench", tmp_path / "engine", "--seconds", 0)
    run(ridgeline, tmp_path / "engine", tmp_path, {"i": ids + 1, "j": ids + 1}, expect=2)
