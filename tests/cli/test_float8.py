"""A model's own 8-bit floats, against ONNX's reference implementation."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from harness import load_outputs, save_model, save_samples

TYPES = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
node = helper.make_node


def all_values(code):
    return np.arange(256, dtype=np.uint8).view(helper.tensor_dtype_to_np_dtype(code))


def hard_inputs(code):
    """Every value, each tie between two, the floats beside those, and what lies past the ends."""
    values = np.unique(all_values(code).astype(np.float32))
    values = values[np.isfinite(values)]
    beyond = values[-1] + (values[-1] - values[-2]) / 2
    ties = np.concatenate([(values[1:] + values[:-1]) / 2, [beyond, -beyond]])
    special = np.float32([1e30, -1e30, np.inf, -np.inf, np.nan, 1e-30])
    return np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), special])


def assert_exact(ridgeline, device, model, inputs, *flags):
    folder = model.parent
    ridgeline("build", model, "-o", folder / "engine", "--device", device, *flags)
    ridgeline(
        "run", folder / "engine", "--data", save_samples(folder / "data", [inputs]), "--out", folder / "out"
    )
    wanted = ReferenceEvaluator(onnx.load(model)).run(None, inputs)
    for i, (got, want) in enumerate(zip(load_outputs(folder / "out"), wanted, strict=True)):
        np.testing.assert_array_equal(got, want, err_msg=f"output {i}", strict=True)


@pytest.mark.parametrize("name", TYPES)
def test_rounding_and_reading_are_exact(ridgeline, device, name, tmp_path):
    code = getattr(TensorProto, name)
    nodes = [
        node("Cast", ["x"], ["a8"], to=code),
        node("Cast", ["x"], ["b8"], to=code, saturate=0),
        node("Identity", ["zero"], ["like"]),
        node("CastLike", ["x", "like"], ["c8"]),
        node("Gather", ["table", "index"], ["d8"]),
        *(node("Cast", [f"{y}8"], [y], to=TensorProto.FLOAT) for y in "abcd"),
        node("QuantizeLinear", ["x", "scale", "like"], ["e8"]),
        node("QuantizeLinear", ["x", "scale"], ["f8"], output_dtype=code, saturate=0),
        *(node("DequantizeLinear", [f"{y}8", "scale", "zero"], [y]) for y in "ef"),
        node("DequantizeLinear", ["blocks", "scales"], ["g"], axis=1, block_size=4),
    ]
    table = all_values(code)
    weights = {"table": table, "zero": table[:1].reshape(()), "scale": np.float32(0.25)}
    weights |= {"blocks": table[:32].reshape(4, 8), "scales": np.arange(1, 9, dtype=np.float32).reshape(4, 2)}
    inputs = {"x": hard_inputs(code), "index": np.arange(256)}
    model = save_model(tmp_path / "model.onnx", nodes, inputs, list("abcdefg"), weights, opset=24)
    assert_exact(ridgeline, device, model, inputs)


def test_an_engine_that_keeps_its_model_keeps_the_types(ridgeline, device, tmp_path):
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        node("DequantizeLinear", ["q", "scale", "zero"], ["d"]),
        node("ReduceMax", ["d", "axes"], ["y"], keepdims=0),
    ]
    weights = {"scale": np.float32(0.5), "zero": all_values(TensorProto.FLOAT8E5M2)[:1].reshape(())}
    inputs = {"x": np.float32([[0.3, 1.1], [7.7, -3]]), "axes": np.array([0])}
    model = save_model(tmp_path / "model.onnx", nodes, inputs, ["y"], weights, opset=21)
    assert_exact(ridgeline, device, model, inputs)
    assert ridgeline("inspect", tmp_path / "engine", "--json").json["flexible"]["keeps_model"]


@pytest.mark.parametrize(
    ("last", "words"),
    [(node("Identity", ["q"], ["y"]), ["'y'", "FLOAT8E4M3FN"]), (node("Neg", ["q"], ["y"]), ["Neg", "'q'"])],
)
def test_they_are_refused_where_they_would_pass_for_other_floats(ridgeline, last, words, tmp_path):
    nodes = [node("Cast", ["x"], ["q"], to=TensorProto.FLOAT8E4M3FN), last]
    model = save_model(tmp_path / "model.onnx", nodes, {"x": np.zeros(4, np.float32)}, ["y"], opset=21)
    message = ridgeline("build", model, "-o", tmp_path / "engine", expect=2).stderr
    assert all(word in message for word in words), message
