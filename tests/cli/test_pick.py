"""`pick`, the frontier, and the bounds that `pick` and `tune` share."""

import contextlib
import json
import resource
import shutil
import signal
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from harness import OLD_ENGINE, load_outputs, reference_outputs, rel_l2, save_model, save_samples
from test_tune import FIXTURES, Job, random_inputs, summary_of, worker_of, write_model

ROUTES = ["--routes=-gelu=tanh", "--search", "full"]
INPUTS = random_inputs(rows=512)


@pytest.fixture
def job(ridgeline, tmp_path):
    """A tanh GELU makes `y` inexact, and leaves `z` as it is."""
    job = Job(ridgeline, tmp_path)
    nodes = [helper.make_node("Gelu", ["x"], ["y"]), helper.make_node("Neg", ["x"], ["z"])]
    save_model(job.model, nodes, INPUTS[0], ["y", "z"], opset=20)
    save_samples(job.data, INPUTS)
    return job


def pick(job, *flags, expect=0, threads=1):
    return job.ridgeline(
        "pick", job.study, "-o", job.folder / "picked", "--threads", threads, *flags, expect=expect
    )


def edit_study(job, script):
    with contextlib.closing(sqlite3.connect(job.study)) as study:
        study.executescript(script)


def tune_with_a_fast_inexact_trial(job):
    """Trial 2 is over the tolerance. Its time is set, so that the test does not rest on this machine's."""
    job.tune(*ROUTES, tolerance=0)
    edit_study(job, "UPDATE trials SET relative = 0.5, noise = 0.01 WHERE id = 2")


def test_at_the_studys_tolerance_it_gives_tunes_engine(job):
    tuned = job.tune(*ROUTES, "--json", "--save-plan", job.folder / "tuned.json").json
    before = job.files()
    shutil.rmtree(job.data)
    for flags in (["--tolerance", 0.01], []):
        picked = pick(job, *flags, "--json", "--save-plan", job.folder / "picked.json").json
        assert picked["winner"] == tuned["winner"]
        assert (job.folder / "picked").read_bytes() == before["engine"]
        assert (job.folder / "picked.json").read_bytes() == (job.folder / "tuned.json").read_bytes()
    assert job.files() == before


def test_the_frontier_says_what_each_tolerance_and_metric_picks(job, ridgeline):
    tune_with_a_fast_inexact_trial(job)
    fast, exact = ridgeline("inspect", job.study, "--json").json["frontier"]
    assert (fast["route"], exact["route"], exact["loss"]) == ("-gelu=tanh", "", 0)
    assert fast["latency_ms"] == pytest.approx(exact["latency_ms"] / 2)
    shown = ridgeline("inspect", job.study).stdout.split("The frontier")[1].splitlines()[2].split()[4]

    def winner(*tolerances):
        return pick(job, *(f"--tolerance={t}" for t in tolerances), "--json").json["winner"]["id"]

    assert winner(fast["loss"] * 0.999) == winner("y=0", "z=inf") == 1
    assert winner(fast["loss"]) == winner(shown) == winner("y=inf", "z=0") == 2

    errors = []
    ridgeline("run", job.folder / "picked", "--data", job.data, "--out", job.folder / "y", "--threads", 1)
    for k, sample in enumerate(INPUTS):
        got, want = load_outputs(job.folder / "y", f"sample_{k}")[0], reference_outputs(job.model, sample)[0]
        errors.append((rel_l2(got, want), float(np.abs(got - want).max())))
    worst, linf = np.max(errors, axis=0)
    assert worst == pytest.approx(job.trials()[1]["losses"][0]["held_out_loss"], rel=0.01)
    # Three samples support no tighter a bound than a few times the worst of them, under any metric.
    assert 4 * worst < fast["loss"] < 5 * worst
    assert (winner(f"linf={linf * 4}"), winner(f"linf={linf * 5}")) == (1, 2)


def test_bounds_hold_in_tune_and_carry_over_to_pick(job):
    memory = job.tune(*ROUTES, "--json").json["default"]["memory_bytes"]
    job.tune(*ROUTES, "--max-memory", memory, "--max-latency", 1e4)
    (job.folder / "picked").write_text(OLD_ENGINE)
    assert "--max-latency is 1e-06" in pick(job, "--max-latency", 1e-6, expect=3).stdout

    earlier = job.study.read_bytes()
    failed = job.tune(*ROUTES, "--max-memory", memory - 1, "--json", expect=3).json["study"]
    assert job.study.read_bytes() == earlier
    job.study = failed
    missed = pick(job, "--tolerance", "inf", "--json", expect=3).json
    assert (missed["engine"], missed["nearest_miss"]["status"]) == (None, "over_max_memory")
    assert (job.folder / "picked").read_text() == OLD_ENGINE
    pick(job, "--max-memory", "inf")
    bench = job.ridgeline("bench", job.folder / "picked", "--seconds", 0.01, "--threads", 1, "--json").json
    assert bench["memory"]["total"] == memory


def test_one_outputs_tolerance_can_exclude_every_route(job):
    save_samples(job.data, [{**sample, "z": sample["x"] * np.float32(-1.25)} for sample in INPUTS])
    assert "output 'z' has rel-l2 loss 0.2" in job.tune(*ROUTES, "--tolerance", "z=0.1", expect=3).stdout
    assert "output 'z' has rel-l2 loss 0.2" in pick(job, "--tolerance", 0.19, expect=3).stdout
    assert not (job.folder / "picked").exists()
    pick(job, "--tolerance", 0, "--tolerance", "z=0.21")


def test_the_workspace_bounds_every_layer(job, ridgeline, device):
    image = {"x": np.random.default_rng(0).standard_normal((1, 16, 20, 20), np.float32)}
    weights = {"w": np.random.default_rng(1).standard_normal((32, 16, 3, 3), np.float32)}
    save_model(job.model, [helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)], image, ["y"], weights)
    shutil.rmtree(job.data)
    save_samples(job.data, [image])
    job.tune("--routes=-select=measure", "--workspace", 0, device=device)
    pick(job)
    for engine in (job.engine, job.folder / "picked"):
        layers = ridgeline("inspect", engine, "--json").json["layers"]
        assert {layer["workspace"] for layer in layers} == {0}


def test_mismatches_are_explained(job):
    tune_with_a_fast_inexact_trial(job)
    assert "unverified" in pick(job, threads=2).stderr
    assert "cuda" in pick(job, "--device", "cuda", expect=2).stderr
    assert "no output 'w'" in pick(job, "--tolerance", "w=1", expect=2).stderr
    assert "two files" in pick(job, "--save-plan", job.study, expect=2).stderr

    moved = job.model.rename(job.folder / "moved.onnx")
    assert "Give --model" in pick(job, expect=2).stderr
    pick(job, "--model", moved)
    moved.rename(job.study.with_name(job.model.name))
    pick(job)
    assert "another model" in pick(job, "--model", write_model(moved), expect=2).stderr


def test_trials_under_other_conditions_do_not_compete(job):
    tune_with_a_fast_inexact_trial(job)
    job.tune("--routes=-gelu=tanh", "--resume", "--deterministic", "--budget", 0)
    result = pick(job, "--tolerance", "inf", "--json")
    assert "2 trials were made under other conditions" in result.stderr
    assert result.json["winner"]["id"] == 3


def test_a_study_without_every_metric_serves_its_own(job, ridgeline):
    shutil.copy(FIXTURES / "study/v1/tiny.study", job.study)
    assert ridgeline("inspect", job.study, "--json").json["frontier"]
    assert "does not hold the cos loss" in pick(job, "--tolerance", "cos=1", expect=2).stderr

    tune_with_a_fast_inexact_trial(job)
    edit_study(job, "DROP TABLE all_losses")
    job.tune(*ROUTES, "--resume", tolerance=0)
    assert pick(job, "--tolerance", 1, "--json").json["winner"]["id"] == 2


def test_a_worker_out_of_memory_costs_one_trial(job):
    # Each engine's arena is far larger than what the limit leaves.
    sample = {"x": np.linspace(-1, 1, 1 << 12, dtype=np.float32).reshape(-1, 1)}
    nodes = [
        helper.make_node("Gelu", ["x"], ["g"], name="gelu"),
        helper.make_node("MatMul", ["g", "w"], ["wide"], name="widen"),
        helper.make_node("MatMul", ["wide", "v"], ["y"], name="narrow"),
    ]
    random = np.random.default_rng(0)
    weights = {"w": random.random((1, 5000), np.float32), "v": random.random((5000, 2), np.float32)}
    save_model(job.model, nodes, sample, ["y"], weights, opset=20)
    shutil.rmtree(job.data)
    save_samples(job.data, [sample])
    routes = "--routes=-gelu=* -cpu_pointwise_tile=[1024|256|512]"
    with job.ridgeline.start(*job.arguments(routes, "--search", "full", "--budget", 20, "--json")) as tuner:
        try:
            assert any("trial 1:" in line for line in tuner.stderr)
            tuner.send_signal(signal.SIGSTOP)
            worker = worker_of(tuner)
            size = int(Path(f"/proc/{worker}/statm").read_text().split()[0]) * resource.getpagesize()
            resource.prlimit(worker, resource.RLIMIT_AS, (size + (16 << 20),) * 2)
            tuner.send_signal(signal.SIGCONT)
            summary = summary_of(tuner)
        finally:
            tuner.kill()
    assert summary["excluded"] == {"out_of_memory": 1}, json.dumps(summary["trials"])
    assert len(summary["trials"]) == 6
    assert job.engine.exists()
