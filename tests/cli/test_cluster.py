"""`tune` on several workers, here and on a Ray cluster, and `tune-all`."""

import contextlib
import dataclasses
import json
import os
import signal
import sqlite3
import time
from pathlib import Path

import onnx
import pytest

from harness import load_outputs, reference_outputs, rel_l2, save_samples
from ray_cluster import kill_tree, two_nodes, wait_until
from test_custom_metric import largest_error, tune
from test_tune import MANY, ONE, Job, random_inputs, write_model


@pytest.fixture
def job(ridgeline, tmp_path):
    return Job(ridgeline, tmp_path)


def check_result(job, result, workers):
    """Every route was measured and recorded once, on so many workers, and the engine is right."""
    assert result.code == 0, result.stderr
    routes = job.tune(MANY, "--search", "full", "--dry-run", "--json").json["routes"]
    trials = job.trials()
    assert sorted(trial["route"] for trial in trials) == sorted(routes)
    assert {trial["status"] for trial in trials} == {"eligible"}
    assert len({trial["worker"] for trial in trials}) >= workers
    assert result.stderr.count("The finals are held on") == 1
    job.ridgeline("run", job.engine, "--data", job.data, "--out", job.folder / "outputs")
    expected = reference_outputs(job.model, random_inputs()[0])
    for got, want in zip(load_outputs(job.folder / "outputs"), expected, strict=True):
        assert rel_l2(got, want) < 1e-5


def striking(job, strike, both_started=lambda: True):
    """A metric that calls `strike` once, as soon as the study has trials from two workers."""
    struck = False

    def answer(outputs, references, tuner):
        nonlocal struck
        if not struck:
            wait_until(both_started)
            struck = job.study.exists() and len({trial["worker"] for trial in job.trials()}) == 2
            if struck:
                strike(tuner)
            else:
                # Else the first worker might make every trial before the second has made one.
                time.sleep(0.3)
        return largest_error(outputs, references, tuner)

    return answer


def test_two_local_workers_share_the_trials_and_a_killed_ones_runs_again(job):
    def kill_one(tuner):
        children = Path(f"/proc/{tuner.pid}/task/{tuner.pid}/children").read_text().split()
        assert len(children) == 2
        os.kill(int(children[0]), signal.SIGKILL)

    result = tune(job, striking(job, kill_one), MANY, device="cpu, cpu")

    check_result(job, result, workers=2)
    assert result.stderr.count("runs again") == 1


def test_workers_share_their_timings_through_the_cache(job):
    cache = job.folder / "timings"
    routes = "--routes=-select=measure -fuse_bias=* -fuse_matmul_activation=*"
    flags = ["--search", "full", "--timing-cache", cache, "--shape", "x:64x32"]

    def timings():
        with contextlib.closing(sqlite3.connect(cache)) as database:
            return sorted(database.execute("SELECT * FROM timings"))

    job.tune(routes, *flags, device="cpu,cpu")
    first = timings()
    job.tune(routes, *flags, device="cpu,cpu")
    assert first
    assert timings() == first


def test_auto_on_two_workers_meets_the_tolerance_and_one_worker_resumes_it(job):
    summary = job.tune("--budget", 6, "--json", device="cpu,cpu").json
    assert summary["winner"]["loss"] <= 0.01
    assert {trial["worker"] for trial in summary["trials"]} == {"cpu#0", "cpu#1"}
    assert "other conditions" not in job.tune(ONE, "--resume").stderr


@pytest.mark.parametrize(
    ("device", "flags", "words"),
    [
        ("cpu,cuda:0", [], "cannot be compared"),
        ("cuda,cuda:0", [], "twice"),
        ("cpu,", [], "no device ''"),
        ("cuda:1", ["--ray", "auto"], "Ray assigns the devices"),
        ("cpu", ["--ray-workers", 2], "need --ray"),
    ],
)
def test_a_wrong_list_of_devices_is_refused(job, device, flags, words):
    assert words in job.tune(*flags, device=device, expect=2).stderr


def test_ray_without_python_says_what_is_missing(job, ridgeline):
    env = {"RIDGELINE_PYTHON": str(job.folder / "no python")}
    assert "RIDGELINE_PYTHON" in ridgeline(*job.arguments("--ray", "auto"), env=env, expect=2).stderr


class TestOnRay:
    """They share one cluster, which the last leaves with one node."""

    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        pytest.importorskip("ray")
        with two_nodes() as cluster:
            yield cluster

    @pytest.fixture
    def job(self, ridgeline, cluster, tmp_path):
        return Job(dataclasses.replace(ridgeline, env={**ridgeline.env, **cluster.env}), tmp_path)

    def tune_and_strike(self, job, cluster, strike):
        metric = striking(job, strike, lambda: all(map(cluster.workers, cluster.nodes)))
        return tune(job, metric, MANY, "--ray", cluster.address)

    def test_a_killed_workers_trial_runs_again_and_is_recorded_once(self, job, cluster):
        onnx.save(onnx.load(job.model), job.model, save_as_external_data=True, location="the weights")

        def kill_worker(_):
            os.kill(*cluster.workers(cluster.nodes[1]), signal.SIGKILL)

        result = self.tune_and_strike(job, cluster, kill_worker)

        check_result(job, result, workers=2)
        assert result.stderr.count("runs again") == 1
        assert len({trial["worker"].split("#")[0] for trial in job.trials()}) == 2
        wait_until(lambda: not any(map(cluster.workers, cluster.nodes)))
        assert not list(cluster.folder.glob("ridgeline-*"))

    def test_a_cluster_without_room_is_refused(self, job, cluster):
        assert "has a GPU" in job.tune("--ray", cluster.address, device="cuda", expect=2).stderr

    def test_a_manifest_tunes_on_the_nodes_that_it_names(self, job, cluster):
        target = {"ray-resource": "second", "routes": "-fuse_bias=*"}
        manifest = {"tolerance": 0, "targets": {"far": target}, "models": {"m": {"model": "model.onnx"}}}
        manifest["shape"] = "x:8x32"
        (job.folder / "all.json").write_text(json.dumps(manifest))
        result = job.ridgeline("tune-all", job.folder / "all.json", "--ray", cluster.address)
        assert "Using 1 worker on" in result.stderr
        assert (job.folder / "engines/m.far.engine").exists()

    def test_the_run_outlives_a_node(self, job, cluster):
        result = self.tune_and_strike(job, cluster, lambda _: kill_tree(cluster.nodes[1]))
        check_result(job, result, workers=1)
        assert result.stderr.count("runs again") == 1


@pytest.fixture
def manifest(tmp_path):
    folder = tmp_path / "my models"
    write_model(folder / "a.onnx")
    write_model(folder / "b.onnx", seed=1)
    save_samples(folder / "long", random_inputs(rows=16))
    return folder / "all.json"


CONTENT = {
    "tolerance": 0.01,
    "routes": "-fuse_bias=off",
    "threads": 1,
    "targets": {"one": {"device": "cpu", "deterministic": True}, "two": {"device": "cpu,cpu"}},
    "models": {
        "a": {"model": "a.onnx", "shapes": {"short": {"shape": "x:2x32"}, "long": {"data": "long"}}},
        "b": {"model": "b.onnx", "data": "long", "targets": ["one"], "tolerance": 0.5, "save_plan": True},
    },
}


def test_a_manifest_tunes_each_model_shape_and_target(ridgeline, manifest):
    manifest.write_text(json.dumps(CONTENT, indent=2), encoding="utf-8-sig", newline="\r\n")
    runs = {run["name"]: run for run in ridgeline("tune-all", manifest, "--json").json["runs"]}

    assert list(runs) == ["a.short.one", "a.long.one", "a.short.two", "a.long.two", "b.one"]
    for name, run in runs.items():
        conditions, winner = run["summary"]["conditions"], run["summary"]["winner"]
        assert Path(run["engine"]) == manifest.parent / f"engines/{name}.engine"
        assert conditions["shapes"].partition(",")[0] == ("x:2x32" if "short" in name else "x:16x32")
        assert conditions["deterministic"] == ("yes" if name.endswith("one") else "no")
        assert ("worker" in winner) == name.endswith("two")
        assert winner["losses"][0]["tolerance"] == (0.5 if name == "b.one" else 0.01)
    out = manifest.with_name("outputs")
    ridgeline("run", runs["b.one"]["engine"], "--data", manifest.with_name("long"), "--out", out)
    expected = reference_outputs(manifest.with_name("b.onnx"), random_inputs(rows=16)[0])
    assert rel_l2(load_outputs(out)[1], expected[1]) < 1e-5
    assert (manifest.parent / "engines/b.one.plan.json").exists()


def test_a_run_that_finds_no_route_does_not_stop_the_others(ridgeline, manifest):
    models = {"a": {"model": "a.onnx", "max-latency": 0}, "b": {"model": "b.onnx"}}
    manifest.write_text(json.dumps({**CONTENT, "targets": None, "data": "long", "models": models}))
    result = ridgeline("tune-all", manifest, expect=3)
    assert "no route meets" in result.stdout
    assert [path.name for path in manifest.parent.glob("engines/*.engine")] == ["b.engine"]
    runs = ridgeline("tune-all", manifest, "--resume", "--json", expect=3).json["runs"]
    assert [run["summary"]["run"] for run in runs] == [2, 2]


def test_sigterm_ends_the_run_in_hand_with_its_best_and_skips_the_rest(ridgeline, manifest):
    manifest.write_text(json.dumps({**CONTENT, "routes": None}))
    with ridgeline.start("tune-all", manifest, "--json") as process:
        assert any("trial 2:" in line for line in process.stderr)
        process.terminate()
        stdout, _ = process.communicate(timeout=60)
    runs = json.loads(stdout)["runs"]
    assert process.returncode == -signal.SIGTERM
    assert runs[0]["summary"]["ending"] == "interrupted"
    assert [run["exit_code"] for run in runs] == [0, None, None, None, None]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"b.onnx"', '"c.onnx"', "c.onnx"),
        ('"save_plan"', '"save_plans"', "Did you mean `save_plan`"),
        ('["one"]', '["on"]', "Did you mean 'one'"),
        ('"b":', '"a":', "given twice"),
        ('"b":', '"../b":', "file name"),
        ('"b":', '"a.long":', "both write"),
        ("0.5", '"half"', "not a tolerance"),
        ("0.5", "0.5,", "not JSON"),
    ],
)
def test_a_fault_in_the_last_run_is_found_before_the_first_is_tuned(ridgeline, manifest, old, new, words):
    manifest.write_text(json.dumps(CONTENT).replace(old, new))
    assert words in ridgeline("tune-all", manifest, expect=2).stderr
    assert not (manifest.parent / "engines").exists()
