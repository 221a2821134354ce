"""The models in tests/cases. Each shows a kind of fault that users of other engines have met.

A case.json says what is tricky, and either the loss that must hold or the names that a refusal must give.
Losses are computed here, so that a fault in the product's own metrics cannot hide one in its engines.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import load_outputs, rel_l2

FOLDER = Path(__file__).resolve().parents[1] / "cases"
CASES = {file.parent.name: json.loads(file.read_text()) for file in sorted(FOLDER.glob("*/case.json"))}
REFUSED = [name for name, case in CASES.items() if "refusal_names" in case]
ACCEPTED = [name for name in CASES if name not in REFUSED]
BUDGET_S = 3


def loss(case, got, want):
    if case["metric"] == "rel-l2":
        return rel_l2(got, want)
    error = np.abs(got.astype(np.longdouble) - want.astype(np.longdouble))  # holds any int64 exactly
    if case["metric"] == "linf":
        return error.max()
    assert case["metric"] == "l0"
    parser = argparse.ArgumentParser()
    for flag in ("--atol", "--rtol"):
        parser.add_argument(flag, type=float, default=1e-5)
    bounds = parser.parse_args(case["args"])
    return np.mean(~(error <= bounds.atol + bounds.rtol * np.abs(want)))


def assert_holds(ridgeline, name, engine, out):
    ridgeline("run", engine, "--data", FOLDER / name, "--out", out)
    samples = sorted((FOLDER / name).glob("test_data_set_*"))
    assert samples
    for sample in samples:
        outputs = load_outputs(out, sample.name)
        assert len(outputs) == len(list(sample.glob("output_*.pb")))
        for i, got in enumerate(outputs):
            want = onnx.numpy_helper.to_array(onnx.load_tensor(sample / f"output_{i}.pb"))
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert loss(CASES[name], got, want) <= CASES[name]["tolerance"], f"{sample.name}, output {i}"


def compile_case(ridgeline, command, name, device, folder, *flags, expect=0):
    """Runs from another folder than the model's, so external weights must be found beside the model."""
    model, data = FOLDER / name / "model.onnx", FOLDER / name
    return ridgeline(
        command, model, "-o", "engine", "--device", device, "--data", data, *flags, cwd=folder, expect=expect
    )


@pytest.mark.parametrize("name", ACCEPTED)
def test_case_holds_when_built(ridgeline, device, name, tmp_path):
    built = compile_case(ridgeline, "build", name, device, tmp_path, "--json").json
    assert not built.get("flexible", {}).get("keeps_model")
    assert_holds(ridgeline, name, tmp_path / "engine", tmp_path / "out")


@pytest.mark.parametrize("name", ACCEPTED)
def test_case_holds_when_tuned(ridgeline, device, name, tmp_path):
    case = CASES[name]
    flags = ["--metric", case["metric"], "--tolerance", case["tolerance"], *case["args"]]
    compile_case(ridgeline, "tune", name, device, tmp_path, *flags, "--budget", BUDGET_S)
    assert_holds(ridgeline, name, tmp_path / "engine", tmp_path / "out")


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("command", [["build"], ["tune", "--tolerance", "0.01"]], ids=["build", "tune"])
def test_case_is_refused_by_name(ridgeline, device, command, name, tmp_path):
    result = compile_case(ridgeline, command[0], name, device, tmp_path, *command[1:], expect=2)
    for word in CASES[name]["refusal_names"]:
        assert word in result.stderr
    assert not (tmp_path / "engine").exists()
