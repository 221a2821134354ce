"""`tune --metric custom`, with the metric at the other end of a socket."""

import json
import os
import signal
import socket
import subprocess

import numpy as np
import pytest

from harness import Result, reference_outputs, save_samples
from test_tune import MANY, ONE, Job, random_inputs, worker_of

INT8 = "--routes=-precision=int8 -input_scales=static"


@pytest.fixture
def job(ridgeline, tmp_path):
    return Job(ridgeline, tmp_path)


def tune(job, answer, *extra, tolerance=0.01, **options):
    """`answer(outputs, references, tuner)` gives the line to send back, or None to close the socket."""
    ours, theirs = socket.socketpair()
    flags = ["--metric", "custom", "--metric-fd", theirs.fileno(), "--search", "full", "--json", *extra]
    with subprocess.Popen(
        [job.ridgeline.path, *map(str, job.arguments(*flags, tolerance=tolerance, **options))],
        pass_fds=[theirs.fileno()],
        env={**os.environ, **job.ridgeline.env},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as tuner:
        theirs.close()
        with ours, ours.makefile("rb") as stream:
            for line in stream:
                ports = json.loads(line)["outputs"]
                assert [(p["name"], p["type"]) for p in ports] == [("hidden:0", "f32"), ("y", "f32")]
                tensors = [
                    np.frombuffer(stream.read(4 * np.prod(p["shape"])), np.float32).reshape(p["shape"])
                    for p in 2 * ports
                ]
                if (reply := answer(tensors[:2], tensors[2:], tuner)) is None:
                    break
                ours.sendall(reply.encode() + b"\n")
        stdout, stderr = tuner.communicate(timeout=200)
    return Result(tuner.returncode, stdout, stderr)


def largest_error(outputs, references, _):
    return json.dumps({"loss": float(np.abs(outputs[1] - references[1]).max())})


def test_the_metric_sees_each_sample_and_its_loss_is_the_gate(job, ridgeline):
    inputs = random_inputs(8)
    save_samples(job.data, inputs)
    seen = []

    def answer(outputs, references, tuner):
        seen.append((outputs, references))
        return largest_error(outputs, references, tuner)

    result = tune(job, answer, INT8, tolerance=1e-9)

    assert result.code == 0, result.stderr
    assert len(seen) == 16
    # INT8 is judged fold by fold, on the samples that each fit left out.
    order = [*range(8), *sorted(range(8), key=lambda k: (k + 1) % 4)]
    for (_, references), sample in zip(seen, (inputs[k] for k in order), strict=True):
        for got, want in zip(references, reference_outputs(job.model, sample), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)
    losses = np.array([np.abs(y[1] - r[1]).max() for y, r in seen[8:]], np.float64)
    default, int8 = result.json["trials"][:2]
    assert (default["status"], int8["status"]) == ("eligible", "over_tolerance")
    assert int8["losses"][0]["metric"] == "custom"
    assert job.trials()[1]["losses"][0]["held_out_loss"] == pytest.approx(losses.max())
    assert int8["loss"] > 2 * losses.max()

    def status_under(*flags):
        return ridgeline("pick", job.study, "-o", job.engine, "--json", *flags).json["trials"][1]["status"]

    assert status_under("--tolerance", 1.01 * int8["loss"]) == "eligible"
    assert status_under("--tolerance", 0.99 * int8["loss"]) == "over_tolerance"
    assert status_under("--tolerance", 0.5, "--metric", "rel-l2") == "eligible"


def test_a_nan_from_the_metric_excludes_the_route(job):
    result = tune(job, lambda *_: '{"loss": null}', ONE)
    assert result.code == 3
    assert result.json["nearest_miss"]["loss"] == "inf"


def test_a_nan_that_the_metric_overlooks_excludes_the_route(job):
    save_samples(job.data, [{**x, "y": np.full((64, 48), np.nan, np.float32)} for x in random_inputs()])
    assert tune(job, lambda *_: '{"loss": 0}', ONE).code == 3


@pytest.mark.parametrize(
    ("reply", "words"),
    [('{"error": "no labels"}', "no labels"), (None, "closed"), ('{"loss": "low"}', '"low"')],
)
def test_a_metric_that_fails_leaves_the_study_to_resume(job, reply, words):
    replies = iter(7 * ['{"loss": 0}'])
    result = tune(job, lambda *_: next(replies, reply), MANY)

    assert result.code == 2
    assert words in result.json["error"]
    assert not job.engine.exists()
    before = job.trials()
    assert sum(trial["same_plan_as"] is None for trial in before) == 2
    after = tune(job, largest_error, MANY, "--resume").json["trials"]
    assert [trial["run"] for trial in after[:12]] == len(before) * [1] + (12 - len(before)) * [2]


def test_a_worker_that_is_killed_within_a_sample_leaves_the_stream_in_step(job):
    # A sample is far larger than a pipe holds, so the worker waits within the next while one is judged.
    save_samples(job.data, random_inputs(rows=4096))
    calls = []

    def answer(outputs, references, tuner):
        calls.append(np.abs(outputs[1] - references[1]).max())
        if len(calls) == 4:
            os.kill(worker_of(tuner), signal.SIGKILL)
        return largest_error(outputs, references, tuner)

    summary = tune(job, answer, "--routes=-fuse_bias=* -fuse_matmul_activation=*").json

    assert summary["excluded"] == {"crashed": 1}
    assert len(calls) > 4
    assert max(calls) < 1e-5


def test_another_metric_id_judges_the_routes_again(job):
    tune(job, largest_error, ONE, "--metric-id", "first")
    result = tune(job, lambda *_: '{"loss": -1}', ONE, "--metric-id", "second", "--resume")
    assert {trial["loss"] for trial in result.json["trials"]} == {-1}


def test_misuse_is_refused(job, ridgeline):
    assert "from Python" in job.tune("--metric", "custom", expect=2).stderr
    assert "not a stream socket" in job.tune("--metric", "custom", "--metric-fd", 0, expect=2).stderr
    assert "names none" in job.tune("--tolerance", "y:custom=1", expect=2).stderr
    job.tune(ONE)
    result = ridgeline("pick", job.study, "-o", job.engine, "--metric", "custom", "--tolerance", 1, expect=2)
    assert "does not hold the custom loss" in result.stderr
