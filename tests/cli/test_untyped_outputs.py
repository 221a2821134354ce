"""Outputs that a script has added by their names alone."""

import numpy as np
import onnx
import pytest

from harness import open_sizes, reference_outputs, save_samples
from test_flexible import losses, normal, text_model


def without_output_types(path):
    proto = onnx.load(path)
    for port in proto.graph.output:
        port.ClearField("type")
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])
def test_they_have_the_types_that_the_graph_computes(ridgeline, device, is_open, tmp_path):
    text = "y = MatMul(x, w) best = ArgMax<axis=1>(y)"
    model = text_model(tmp_path / "model.onnx", text, {"x": normal(3, 8)}, ["y", "best"], {"w": normal(8, 5)})
    if is_open:
        open_sizes(model, lambda axis: axis == 0)
    without_output_types(model)
    assert [port["type"] for port in ridgeline("inspect", model, "--json").json["outputs"]] == ["?", "?"]

    inputs = {"x": normal(3, 8)}
    y, best = reference_outputs(model, inputs)
    # Expected outputs are often saved in wider or narrower types.
    expected = {"y": y.astype(np.float64), "best": best.astype(np.int32)}
    data, engine = save_samples(tmp_path / "data", [inputs | expected]), tmp_path / "engine"
    ridgeline(
        "tune",
        model,
        "-o",
        engine,
        "--device",
        device,
        "--data",
        data,
        "--tolerance",
        "1e-3",
        "--budget",
        "5",
    )
    assert [port["type"] for port in ridgeline("inspect", engine, "--json").json["outputs"]] == ["f32", "i64"]
    ridgeline("verify", engine, "--data", data, "--model", model)
    assert max(losses(ridgeline, engine, model, [inputs])) < 1e-3


def test_a_model_that_runs_in_stages_must_declare_them(ridgeline, tmp_path):
    inputs = {"x": normal(3, 4), "axes": np.array([1])}
    model = text_model(tmp_path / "model.onnx", "y = ReduceSum<keepdims=0>(x, axes)", inputs, ["y"])
    engine = tmp_path / "engine"
    refusal = ridgeline("build", without_output_types(model), "-o", engine, "--device", "cpu", expect=2)
    assert "output 'y' has no type" in refusal.stderr
    assert not engine.exists()


def test_a_tune_for_each_shape_is_refused_before_its_trials(ridgeline, tmp_path):
    text = 'y = Resize<axes=[2, 3], keep_aspect_ratio_policy="not_larger">(x, , , sizes)'
    inputs, sizes = {"x": normal(1, 2, 8, 9)}, {"sizes": np.array([6, 6])}
    model = text_model(tmp_path / "model.onnx", text, inputs, ["y"], sizes, opset=18)
    open_sizes(model, lambda axis: axis > 1)
    data, study = save_samples(tmp_path / "data", [inputs]), tmp_path / "study"
    flags = [
        "--data",
        data,
        "--study",
        study,
        "--max-shape",
        "x:1x2x20x20",
        "--tolerance",
        "0.01",
        "--budget",
        "5",
    ]
    refusal = ridgeline(
        "tune", without_output_types(model), "-o", tmp_path / "engine", "--device", "cpu", *flags, expect=2
    )
    assert "output 'y' has no type" in refusal.stderr
    assert not study.exists()
