"""`tune`, `knobs` and `inspect STUDY`, with real workers."""

import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import OLD_ENGINE, load_outputs, reference_outputs, rel_l2, save_model, save_samples

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
# Twelve routes, which keep the worker busy while a test acts.
MANY = "--routes=-fuse_bias=* -fuse_matmul_activation=* -cpu_pointwise_tile=[1024|256|512]"
ONE = "--routes=-fuse_bias=off"


def write_model(path, seed=0):
    random = np.random.default_rng(seed)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"], name="dense layer/MatMul"),
        helper.make_node("Add", ["product", "b"], ["sum"], name="dense layer/Add"),
        helper.make_node("Relu", ["sum"], ["hidden:0"], name="relu"),
        helper.make_node("Softmax", ["hidden:0"], ["shares"], name="softmax"),
        helper.make_node("Sqrt", ["shares"], ["y"], name="root"),
    ]
    weights = {"w": random.standard_normal((32, 48), np.float32) / 6, "b": random.random(48, np.float32)}
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 32])]
    return save_model(path, nodes, inputs, ["hidden:0", "y"], weights)


def random_inputs(count=3, rows=64):
    return [{"x": np.random.default_rng(k).standard_normal((rows, 32), np.float32)} for k in range(count)]


class Job:
    """One model, with its samples and the files that tuning it writes."""

    def __init__(self, ridgeline, folder):
        self.ridgeline = ridgeline
        self.folder = folder
        self.model = write_model(folder / "model.onnx")
        self.data = save_samples(folder / "data", random_inputs())
        self.engine = folder / "out" / "engine"
        self.study = folder / "out" / "engine.study"
        self.engine.parent.mkdir()

    def arguments(self, *extra, tolerance=0.01, device="cpu", threads=1):
        common = ["--data", self.data, "--tolerance", tolerance, "--device", device, "--threads", threads]
        return ["tune", self.model, "-o", self.engine, *common, *extra]

    def tune(self, *extra, expect=0, **options):
        return self.ridgeline(*self.arguments(*extra, **options), expect=expect)

    def trials(self):
        return self.ridgeline("inspect", self.study, "--json").json["trials"]

    def files(self):
        return {path.name: path.read_bytes() for path in self.engine.parent.iterdir()}

    @contextlib.contextmanager
    def running(self, *extra, trials=2):
        """A full search of MANY that has just finished `trials` trials."""
        with self.ridgeline.start(*self.arguments(MANY, "--search", "full", "--json", *extra)) as tuner:
            try:
                assert any(f"trial {trials}:" in line for line in tuner.stderr)
                yield tuner
            finally:
                tuner.kill()


@pytest.fixture
def job(ridgeline, tmp_path):
    return Job(ridgeline, tmp_path)


def worker_of(tuner):
    (worker,) = Path(f"/proc/{tuner.pid}/task/{tuner.pid}/children").read_text().split()
    return int(worker)


def is_running(pid):
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def summary_of(tuner):
    stdout, stderr = tuner.communicate(timeout=200)
    assert tuner.returncode == 0, stderr
    return json.loads(stdout)


def test_the_engine_meets_the_tolerance_and_its_plan_rebuilds_it(job, ridgeline, device):
    plan, rebuilt, out = (job.folder / name for name in ("plan.json", "rebuilt", "outputs"))
    summary = job.tune("--budget", 4, "--save-plan", plan, "--json", device=device).json

    assert summary["winner"]["status"] == "eligible"
    assert summary["winner"]["latency_ms"] <= summary["default"]["latency_ms"]
    assert summary["default"]["loss"] == 0
    speedup = summary["speedup"]
    assert speedup["total"] == pytest.approx(speedup["precision"] * speedup["other_knobs"])
    knobs = " ".join(f"-{k['name']}={k['value']}" for k in summary["knobs"])
    winner = summary["winner"]["id"]
    assert knobs in [t["route"] for t in summary["trials"] if winner in (t["id"], t["same_plan_as"])]
    assert job.trials() == summary["trials"]
    assert set(job.files()) == {"engine", "engine.study"}

    ridgeline("run", job.engine, "--data", job.data, "--out", out, "--threads", 1)
    for got, want in zip(load_outputs(out), reference_outputs(job.model, random_inputs()[0]), strict=True):
        assert rel_l2(got, want) <= 0.01
    shutil.rmtree(job.data)
    ridgeline("build", job.model, "--plan", plan, "-o", rebuilt, "--threads", 1)
    assert rebuilt.read_bytes() == job.engine.read_bytes()


def test_the_summary_says_what_won_and_what_was_excluded(job):
    result = job.tune("--routes=-tactic@softmax=highway:nonesuch=1", "--search", "fast", tolerance=0)
    assert "The default route wins" in result.stdout
    assert "Excluded: 1 of 2 routes" in result.stdout
    assert "refused: tactic 'highway:nonesuch=1' does not fit" in result.stderr
    assert "Did you mean 'highway'" in job.tune("--routes=-tactic@softmax=[auto|hihgway]", expect=2).stderr
    assert "does not fit" in job.ridgeline("inspect", job.study).stdout


def test_auto_passes_over_knobs_that_cannot_touch_the_model(job):
    routes = "--routes=-gelu=* -fuse_bias=*"
    result = job.tune(routes)
    assert "gelu" not in result.stderr + result.stdout
    assert [trial["route"] for trial in job.trials()] == ["", "-fuse_bias=off"]
    assert "passed over -gelu=tanh: the plan of trial 1" in job.tune(routes, "--verbose").stderr


def test_the_samples_own_outputs_are_the_reference(job):
    samples = random_inputs()
    for k, sample in enumerate(samples):
        sample["y"] = reference_outputs(job.model, sample)[1] * np.float32(1.25 if k == 1 else 1)
    save_samples(job.data, samples)

    result = job.tune(ONE, "--json", expect=3)
    assert "nearest miss" in result.stderr
    assert not job.engine.exists()
    assert result.json["winner"] is None
    hidden, y = result.json["nearest_miss"]["losses"]
    assert hidden["loss"] < 1e-5
    assert y["loss"] == pytest.approx(0.2, rel=1e-4)

    losses = job.tune(ONE, "--tolerance", "y:top1=0", "--tolerance", "hidden:0:linf=inf", "--json").json[
        "winner"
    ]["losses"]
    assert [(x["output"], x["metric"], x["tolerance"]) for x in losses] == [
        ("hidden:0", "linf", "inf"),
        ("y", "top1", 0),
    ]


def test_samples_beyond_those_kept_in_memory_count_too(job):
    # A tanh GELU differs from the exact one, except at 0.
    nodes = [helper.make_node("Gelu", ["x"], ["y"])]
    zeros = np.zeros(1 << 23, np.float32)
    save_model(job.model, nodes, {"x": zeros}, ["y"], opset=20)
    for k in range(5):
        np.savez_compressed(job.data / f"sample_{k}.npz", x=zeros + np.float32(k == 4))
    default, tanh = job.tune("--routes=-gelu=tanh", "--json", tolerance=1e-5).json["trials"]
    assert default["loss"] == 0
    assert tanh["status"] == "over_tolerance"
    assert tanh["losses"][0]["held_out_loss"] == pytest.approx(1.8e-4, rel=0.05)


@pytest.mark.parametrize("bound", ["--max-latency=1e-6", "--max-memory=1K"])
def test_an_unreachable_bound_leaves_the_engine(job, bound):
    job.engine.write_text(OLD_ENGINE)
    result = job.tune(ONE, bound, expect=3)
    assert "nearest miss" in result.stdout
    assert bound.split("=")[0] in result.stdout
    assert job.engine.read_text() == OLD_ENGINE


def test_a_route_may_not_spread_its_arena_past_the_workspace(job):
    def statuses(*flags):
        summary = job.tune(
            "--routes=-memory_reuse=[smallest|off] -in_place=off -fuse_bias=off -fuse_pointwise=off",
            "--shape=x:64x32",
            "--search",
            "full",
            "--json",
            *flags,
        )
        return {trial["status"] for trial in summary.json["trials"] if "memory_reuse" in trial["route"]}

    assert statuses() == {"eligible"}
    assert statuses("--workspace", 0) == {"refused"}


def test_random_inputs_are_warned_of(job, ridgeline):
    result = ridgeline(
        "tune", job.model, "-o", job.engine, "--tolerance", 0, "--shape", "x:2x32", ONE, "--threads", 1
    )
    assert "random inputs" in result.stderr
    assert job.engine.exists()


def test_what_libraries_print_stays_out_of_the_results(job, ridgeline):
    through_onednn = "--routes=-cpu_matmul_provider=onednn"
    result = ridgeline(
        *job.arguments(through_onednn, "--shape=x:64x32", "--json"), env={"ONEDNN_VERBOSE": "profile_create"}
    )
    assert "onednn_verbose" in result.stderr
    assert result.json["excluded"] == {}


@pytest.mark.parametrize(
    ("sent", "status"),
    [(signal.SIGSEGV, "crashed"), (signal.SIGKILL, "crashed"), (signal.SIGSTOP, "hung")],
)
def test_a_worker_that_crashes_or_hangs_costs_one_trial(job, sent, status):
    with job.running("--trial-timeout", 3) as tuner:
        worker = worker_of(tuner)
        os.kill(worker, sent)
        summary = summary_of(tuner)
    assert summary["excluded"] == {status: 1}
    assert len(summary["trials"]) == 12
    (lost,) = (trial for trial in summary["trials"] if trial["status"] == status)
    assert ("no progress" if status == "hung" else f"signal {sent.value}") in lost["reason"]
    assert not is_running(worker)
    assert job.engine.exists()


def test_a_killed_tuner_takes_its_worker_along_and_loses_no_trial(job):
    with job.running(trials=4) as tuner:
        worker = worker_of(tuner)
        os.kill(worker, signal.SIGSTOP)
        tuner.kill()
    deadline = time.monotonic() + 20
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_running(worker)
    before = job.trials()
    assert 4 <= len(before) < 12

    after = job.tune(MANY, "--search", "full", "--resume", "--json").json["trials"]
    facts = [[(t["id"], t["route"], t["measured_latency_ms"]) for t in trials] for trials in (before, after)]
    assert facts[1][: len(before)] == facts[0]
    assert len({trial["route"] for trial in after}) == len(after) == 12
    assert set(job.files()) == {"engine", "engine.study"}


def test_ctrl_c_ends_with_the_best_so_far(job):
    with job.running() as tuner:
        os.kill(worker_of(tuner), signal.SIGSTOP)
        tuner.send_signal(signal.SIGINT)
        summary = summary_of(tuner)
    assert summary["ending"] == "interrupted"
    assert summary["excluded"] == {}
    assert job.engine.exists()


def test_a_second_tuner_on_one_study_is_refused(job):
    with job.running() as tuner:
        tuner.send_signal(signal.SIGSTOP)
        assert "in use by another" in job.tune(ONE, expect=2).stderr
        tuner.send_signal(signal.SIGCONT)
        assert len(summary_of(tuner)["trials"]) == 12


def test_resuming_under_other_conditions_keeps_old_timings_apart(job, ridgeline):
    job.tune(ONE, "--shape=x:64x32")
    save_samples(job.data, random_inputs(rows=5))
    result = job.tune(ONE, "--shape=x:5x32", "--resume", "--json")
    assert "shapes: x:64x32 then, x:5x32 now" in result.stderr
    assert "unverified" in result.stderr
    assert [trial["id"] for trial in result.json["trials"]] == [3, 4]
    assert len(ridgeline("inspect", job.study, "--json").json["incomparable_trials"]) == 2


def test_a_failed_command_leaves_the_engine_and_the_study(job):
    job.tune(ONE)
    before = job.files()
    mistakes = {
        "--routes=-fuse_bais=off": "'fuse_bias'? 'ridgeline knobs' lists them\n  -fuse_bais=off\n   ^",
        "--routes=-fuse_bias@sotfmax=off": "softmax",
        "--routes-file=absent": "absent",
        "--search=full": "more than 100000 routes",
        "--precision=fp16,fp12": "fp32",
        "--tolerance=z:l1=1": "no output 'z'",
        "--metric=l3": "no metric 'l3'",
        f"--report={job.engine}": "two files",
        f"--study={job.model}": "two files",
    }
    for flag, words in mistakes.items():
        assert words in job.tune(flag, expect=2).stderr
        assert job.files() == before

    np.savez(job.data / "sample_2.npz", x=np.ones((64, 5), np.float32))
    assert "sample_2.npz' has shape 64x5" in job.tune(ONE, expect=2).stderr
    assert job.files() == before

    save_samples(job.data, random_inputs())
    write_model(job.model, seed=1)
    assert "another model" in job.tune(ONE, "--resume", expect=2).stderr
    assert job.files() == before


def test_a_dry_run_lists_routes_and_writes_nothing(job):
    routes = job.folder / "routes.txt"
    routes.write_bytes(
        b'\xef\xbb\xbf# two knobs\r\n\r\n-simplify=*\r\n-fuse_bias@"dense layer/*"=[on|off]\r\n'
    )

    def listed(search):
        return job.tune("--routes-file", routes, "--search", search, "--dry-run").stdout.splitlines()

    bias = '-fuse_bias@"dense layer/*"'
    assert listed("full") == [
        f"{bias}=on",
        f"{bias}=off",
        f"-simplify=off {bias}=on",
        f"-simplify=off {bias}=off",
    ]
    assert listed("fast") == ["default", "-simplify=off", f"{bias}=off"]
    everything = job.tune("--search", "fast", "--dry-run", "--json").json["routes"]
    assert "-select=measure" in everything
    assert "-streams=2" not in everything
    assert job.files() == {}


def test_a_terminal_gets_a_bar(job, ridgeline):
    screen, terminal = pty.openpty()
    command = [ridgeline.path, *map(str, job.arguments(MANY, "--search", "fast"))]
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal) as tuner:
        os.close(terminal)
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert tuner.returncode == 0
    assert b"/120 s" in shown
    assert b"trial 2:" in shown


def test_a_study_of_format_1_opens(ridgeline, tmp_path):
    study = shutil.copy(FIXTURES / "study/v1/tiny.study", tmp_path)
    document = ridgeline("inspect", study, "--json").json
    assert document["winner"]["status"] == "eligible"
    assert document["excluded"] == {"over_tolerance": 1, "refused": 2}
    assert [loss["output"] for loss in document["default"]["losses"]] == ["hidden:0", "y"]
    assert "winner" in ridgeline("inspect", study).stdout


def test_knobs_are_listed_and_explained(ridgeline):
    knobs = ridgeline("knobs", "--json").json["knobs"]
    text = ridgeline("knobs").stdout
    assert len(knobs) >= 40
    assert all(f"-{knob['name']}" in text and knob["help"] in text for knob in knobs)
    assert "heuristic|measure|exhaustive" in ridgeline("knobs", "select").stdout
    assert "Did you mean 'select'" in ridgeline("knobs", "selct", expect=2).stderr
