"""The benchmark's bookkeeping: what it resumes, how it averages, and how it measures a process."""

import ast
import math
import sys
from pathlib import Path

import pytest

import publish
import suites
from gaps import gaps
from processes import StepError, run
from results import Results, problems, read_rows, sheet_of
from tables import headline, ratio_of, suite_table


def open_results(folder, budget=60, machine="H100", commit="abc"):
    plain = {"device": "cuda"}
    settings = {
        "plain": plain,
        "peers": plain,
        "traffic": plain,
        "tune": {**plain, "tolerance": 0.01, "budget": budget},
    }
    return Results(folder / "results.jsonl", machine, commit, settings)


@pytest.mark.parametrize(
    ("file", "table", "names"),
    [
        ("workloads.py", "WORKLOADS", suites.TEN + suites.SPARE),
        ("field_workloads.py", "FIELD", suites.TWELVE),
        ("further_workloads.py", "FURTHER", suites.FURTHER),
        ("unseen_workloads.py", "UNSEEN", suites.EIGHT),
        ("traffic_jobs.py", "MAKERS", suites.JOBS),
    ],
)
def test_the_names_are_those_of_the_definitions(file, table, names):
    module = ast.parse(Path(suites.__file__).with_name(file).read_text())
    (found,) = (n.value for n in module.body if isinstance(n, ast.AnnAssign) and n.target.id == table)
    assert [key.value for key in found.keys] == names


def test_only_a_success_with_the_same_settings_and_machine_is_resumed(tmp_path):
    results = open_results(tmp_path)
    results.add("a", "tune", {"failed": "exit 1"})
    results.add("a", "tune", {"loss": 0.001})
    results.add("a", "peers", {})
    results.add("b", "tune", {"failed": "exit 1"})
    assert [open_results(tmp_path).done(name, "tune") for name in "abc"] == [True, False, False]
    assert not open_results(tmp_path, budget=5).done("a", "tune")
    assert open_results(tmp_path, budget=5).done("a", "peers")
    assert not open_results(tmp_path, machine="H200").done("a", "peers")


@pytest.mark.parametrize(("machine", "kept"), [("H100", True), ("H200", False)])
def test_peers_are_kept_only_for_their_kind_of_card(tmp_path, machine, kept):
    earlier = open_results(tmp_path / "earlier")
    earlier.add("a", "peers", {"eager_fp16": {"ms": 2}})
    earlier.add("a", "plain", {"ms": 1})
    results = open_results(tmp_path, machine=machine)
    results.keep_peers(read_rows(earlier.path))
    assert (results.done("a", "peers"), results.done("a", "plain")) == (kept, False)


def test_times_from_two_machines_are_never_compared(tmp_path):
    open_results(tmp_path).add("a", "peers", {"eager_fp16": {"ms": 2}})
    open_results(tmp_path, machine="H200").add("a", "plain", {"ms": 1})
    assert list(sheet_of(read_rows(tmp_path / "results.jsonl"))) == [("a", "plain")]


def test_the_mean_is_geometric_and_against_the_better_peer(tmp_path):
    results = open_results(tmp_path)
    names = suites.TEN[:3]
    for name, ours, eager, compiled in zip(names, [2, 0.5, None], [1, 9, 9], [3, 4, 9], strict=True):
        results.add(name, "plain", {"ms": ours} if ours else {"failed": "exit 1"})
        results.add(name, "peers", {"eager_fp16": {"ms": eager}, "compiled_fp16": {"ms": compiled}})
    assert suite_table(results.sheet, names, "cuda").splitlines()[2:] == [
        f"| {names[0]} | 2.00 | 1.00 | 3.00 | **0.50x** |",
        f"| {names[1]} | 0.500 | 9.00 | 4.00 | 8.00x |",
        f"| {names[2]} | failed | 9.00 | 9.00 |  |",
        "| Geometric mean |  |  |  | 2.00x over 2 |",
        "",
        "H100. Commit abc.",
    ]
    assert headline({"cuda": results.sheet}).endswith(
        "| 2.00x over 2 | 0.50x to 8.00x | 1 of 10, and 1 failed |"
    )


def test_the_gaps_weigh_each_workload_equally_and_name_the_slow_layers(tmp_path):
    def layer(name, op, ms, floor_ms, last_resort=False):
        figures = {"ms": ms, "floor_ms": floor_ms - 0.5, "launch_ms": 0.5, "last_resort": last_resort}
        return {"name": name, "op": op, "tactic": "ours:tile=2", **figures}

    results = open_results(tmp_path)
    results.add(
        "large", "plain", {"layers": [layer("c", "conv", 900, 700), layer("p", "pool", 100, 50, True)]}
    )
    results.add("small", "plain", {"layers": [layer("n", "norm", 6, 1), layer("c", "conv", 4, 1)]})
    kinds, layers = (
        table.splitlines()[2:] for table in gaps(results.sheet, ["large", "small"]).split("\n\n")
    )
    assert kinds == [
        "| conv | ours | 25.0% | small, 30% |",
        "| norm | ours | 25.0% | small, 50% |",
        "| pool | ours | 2.5% | large, 5% |",
    ]
    assert layers == [
        "| small | norm | ours | 1 | 6.00 | 60% | 6x | `n` |",
        "| large | pool | ours | 1 | 100 | 10% | 2x, a last resort | `p` |",
    ]


@pytest.mark.parametrize(
    ("phase", "row", "count"),
    [
        ("tune", {"loss": 0.01}, 0),
        ("tune", {"loss": 0.011}, 1),
        ("tune", {"loss": math.nan}, 1),
        ("tune", {"same_bytes": False}, 1),
        ("plain", {"failed": "exit 1"}, 1),
        ("plain", {"loss": 0.02}, 1),
        ("traffic", {"loss": 0.3, "peer_loss": 0.2}, 0),
        ("traffic", {"loss": math.inf, "peer_loss": math.inf}, 1),
    ],
)
def test_broken_promises_are_reported(tmp_path, phase, row, count):
    open_results(tmp_path).add("a", phase, row)
    assert len(problems(open_results(tmp_path).sheet, "a")) == count


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_the_docs_hold_the_published_results(page):
    text = page.read_text()
    assert "<!-- table: " in text
    assert publish.refreshed(text) == text, "Run ./dev tables"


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


def test_a_change_to_ridgeline_outdates_its_times_and_not_pytorchs(tmp_path):
    name, results = suites.TEN[0], open_results(tmp_path)
    results.add(name, "plain", {"ms": 5})
    results.add(name, "peers", {"ridgeline": {"ms": 4}, "eager_fp16": {"ms": 8}})
    results.add("alone", "peers", {"eager_fp16": {"ms": 8}})
    assert ratio_of(results.sheet, name, "cuda") == 2
    later = open_results(tmp_path, commit="def")
    assert [later.done(name, "plain"), later.done(name, "peers"), later.done("alone", "peers")] == [
        False,
        False,
        True,
    ]
    later.add(name, "plain", {"ms": 1})
    assert ratio_of(later.sheet, name, "cuda") == 8
    later.add(name, "peers", {"eager_fp16": {"ms": 8}, "failed": "compiled_fp16: no"})
    assert ratio_of(later.sheet, name, "cuda") is None
