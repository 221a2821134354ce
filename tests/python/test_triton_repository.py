"""The model repository for Triton. tests/install serves one from the real server."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node, make_tensor_value_info

import ridgeline
from harness import save_model
from ridgeline.triton import write_model


@pytest.fixture
def engine_of(tmp_path, device):
    def build(node, shape=("batch", 4), **options):
        x = make_tensor_value_info(node.input[0], TensorProto.FLOAT, shape)
        model = save_model(tmp_path / "model.onnx", [node], [x], node.output, {"zero": np.array(0)})
        return ridgeline.build(model, tmp_path / "m.engine", device=device, quiet=True, **options).path

    return build


def test_a_batch_is_within_the_engines_range_and_names_stay_text(engine_of, tmp_path):
    name = 'é" }\n'
    engine = engine_of(make_node("Relu", [name], ["y"]), max_shapes={name: (8, 4)})
    assert "batches of up to 8" in write_model(engine, tmp_path / "models")
    config = (tmp_path / "models/m/config.pbtxt").read_text()
    assert (
        "max_batch_size: 8\n" in config
        and r'name: "\303\251\042 }\012" data_type: TYPE_FP32 dims: [4]' in config
    )
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["m"]


@pytest.mark.parametrize(
    ("node", "shape", "reason"),
    [
        (make_node("Softmax", ["x"], ["y"], axis=0), ("n", 4), "depends on the other rows"),
        (make_node("CumSum", ["x", "zero"], ["y"]), ("n", 4), "depends on the other rows"),
        (make_node("Concat", ["x", "x"], ["y"], axis=0), ("n", 4), "does not have a row for each"),
        (make_node("Relu", ["x"], ["y"]), (2, 4), "first size of 'x' is not open"),
    ],
)
def test_requests_share_a_call_only_if_their_rows_are_independent(engine_of, tmp_path, node, shape, reason):
    engine = engine_of(node, shape)
    assert reason in write_model(engine, tmp_path / "models")
    assert "dynamic_batching" not in (tmp_path / "models/m/config.pbtxt").read_text()
    with pytest.raises(ridgeline.InputError, match=reason):
        write_model(engine, tmp_path / "models", name="other", max_batch=4)


def test_bad_input_is_named_and_nothing_is_replaced(engine_of, tmp_path):
    engine = engine_of(make_node("Relu", ["x"], ["y"]))
    (tmp_path / "models/m").mkdir(parents=True)
    (tmp_path / "models/m/config.pbtxt").write_text("mine")
    for source, options, message in (
        (engine, {}, "exists"),
        (engine, {"name": "../m"}, "cannot be a model's name"),
        (engine, {"name": "n", "instances": 0}, "at least 1"),
        (tmp_path / "model.onnx", {}, "not a Ridgeline engine"),
    ):
        with pytest.raises(ridgeline.InputError, match=message):
            write_model(source, tmp_path / "models", **options)
    assert [path.name for path in (tmp_path / "models").rglob("*")] == ["m", "config.pbtxt"]
    assert (tmp_path / "models/m/config.pbtxt").read_text() == "mine"
