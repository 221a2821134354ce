"""`build` and `tune` name a layer that holds their engine back."""

import numpy as np
import pytest
from onnx import helper

from harness import save_model


def product_of_integers(folder, side):
    """No device has more than a plain loop for it."""
    nodes = [
        helper.make_node("MatMul", ["x", "x"], ["p"], "square"),
        helper.make_node("Neg", ["p"], ["y"], "flip"),
    ]
    return save_model(folder / "model.onnx", nodes, {"x": np.zeros((side, side), np.int64)}, ["y"])


@pytest.mark.parametrize(
    "command", [["build"], ["tune", "--tolerance=0", "--routes=-fuse_bias=off"]], ids=["build", "tune"]
)
def test_a_last_resort_that_takes_a_tenth_is_named(ridgeline, command, tmp_path):
    model, engine = product_of_integers(tmp_path, 200), tmp_path / "engine"
    said = ridgeline(*command, model, "-o", engine, "--device", "cpu").stderr
    (note,) = (line for line in said.splitlines() if "Slow layer" in line)
    assert "'square' takes" in note
    assert "last-resort" in note
    layers = ridgeline("bench", engine, "--profile", "--json", "--seconds", 0).json["layers"]
    assert layers[0]["last_resort"]


def test_an_engine_that_would_take_long_is_not_run(ridgeline, tmp_path):
    said = ridgeline(
        "build", product_of_integers(tmp_path, 8000), "-o", tmp_path / "engine", "--device", "cpu"
    ).stderr
    assert "'square' is expected to take" in said
