"""The benchmark's bookkeeping: what it resumes, how it averages, and how it measures a process."""

import ast
import math
import sys
from pathlib import Path

import pytest

import exports
from processes import StepError, run
from results import Results, gains_table, table


def open_results(folder, budget=60):
    tune = {"tolerance": 0.01, "budget": budget}
    return Results(folder / "results.jsonl", {"build": {}, "tune": tune, "rebuild": tune, "peers": {}})


def test_the_names_are_those_of_the_workloads():
    module = ast.parse(Path(exports.__file__).with_name("workloads.py").read_text())
    (found,) = (n.value for n in module.body if isinstance(n, ast.AnnAssign) and n.target.id == "WORKLOADS")
    assert [key.value for key in found.keys] == exports.NAMES


def test_only_a_success_with_the_same_settings_is_resumed(tmp_path):
    results = open_results(tmp_path)
    results.add("a", "tune", {"failed": "exit 1"})
    results.add("a", "tune", {"loss": 0.001})
    results.add("a", "peers", {})
    results.add("b", "tune", {"failed": "exit 1"})
    assert [open_results(tmp_path).done(name, "tune") for name in "abc"] == [True, False, False]
    assert not open_results(tmp_path, budget=5).done("a", "tune")
    assert open_results(tmp_path, budget=5).done("a", "peers")


def test_a_new_tune_outdates_what_was_measured_on_the_old_engine(tmp_path):
    results = open_results(tmp_path)
    for phase in ("peers", "build", "tune", "rebuild", "tune"):
        results.add("a", phase, {})
    assert [phase for phase in results.settings if not results.done("a", phase)] == ["rebuild"]


def test_the_mean_is_geometric_and_counts_only_workloads_with_both_times(tmp_path):
    results = open_results(tmp_path)
    for name, ours, theirs in [("a", 1.0, 2.0), ("b", 0.5, 4.0), ("c", None, 9.0)]:
        results.add(name, "tune", {"latency_ms": {"median": ours}} if ours else {"failed": "exit 1"})
        results.add(name, "peers", {"eager_fp16": {"ms": theirs}})
    lines = table(results, "abc").splitlines()
    assert lines[3].startswith("| b | 0.500 | 4.000 (8.00x) |")
    assert lines[-1].startswith("| Geometric mean |  | 4.00x over 2 |")
    assert len({line.count("|") for line in lines}) == 1


def test_the_gain_is_split_and_its_knobs_are_named(tmp_path):
    results = open_results(tmp_path)
    knobs = [{"name": "precision", "value": "fp16"}, {"name": "streams", "value": "2"}]
    results.add("a", "tune", {"summary": {"speedup": {"precision": 4, "other_knobs": 1.25}, "knobs": knobs}})
    results.add("b", "tune", {"failed": "exit 1"})
    assert gains_table(results, "ab").splitlines()[2:] == [
        "| a | 4.00 | 1.25 | `precision=fp16` `streams=2` |"
    ]


@pytest.mark.parametrize(
    ("phase", "row", "count"),
    [
        ("tune", {"loss": 0.01}, 0),
        ("tune", {"loss": 0.011}, 1),
        ("tune", {"loss": math.nan}, 1),
        ("rebuild", {"same_bytes": False}, 1),
        ("build", {"failed": "exit 1"}, 1),
    ],
)
def test_broken_promises_are_reported(tmp_path, phase, row, count):
    open_results(tmp_path).add("a", phase, row)
    assert len(open_results(tmp_path).problems("a")) == count


def test_peak_memory_includes_children(tmp_path):
    child = "import time; block = b'x' * 200_000_000; time.sleep(1)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}]); print('done')"
    done = run([sys.executable, "-c", parent], tmp_path / "step.log", {}, timeout=60)
    assert done.stdout == "done\n"
    assert 200e6 < done.peak_bytes < 300e6


def test_a_step_that_fails_or_hangs_is_an_error(tmp_path):
    with pytest.raises(StepError, match="step: exit 3; why"):
        run(["sh", "-c", "echo why >&2; exit 3"], tmp_path / "step.log", {}, timeout=60)
    with pytest.raises(StepError, match="stopped after"):
        run(["sleep", "600"], tmp_path / "step.log", {}, timeout=0.1)
