"""The metric `boxes`, through `tune`, `pick` and `verify`."""

import contextlib
import sqlite3

import numpy as np
import pytest
from onnx import helper

from harness import save_model, save_samples
from test_pick import edit_study, pick
from test_tune import Job
from test_verify import UNTIMED, verify

ROUTES = ["--routes=-gelu=tanh", "--search", "full"]
BOXES = np.float32([[20 * i + 1, 1, 20 * i + 11, 11] for i in range(10)])
INPUTS = {"x": BOXES, "s": np.linspace(0.5, 0.95, 10, dtype=np.float32), "c": np.arange(10)}


@pytest.fixture
def job(ridgeline, tmp_path):
    """Its model gives back the boxes and classes that it is given, and the GELU of the scores."""
    job = Job(ridgeline, tmp_path)
    nodes = [
        helper.make_node("Relu", ["x"], ["boxes"]),
        helper.make_node("Gelu", ["s"], ["scores"]),
        helper.make_node("Abs", ["c"], ["labels"]),
    ]
    save_model(job.model, nodes, INPUTS, ["boxes", "scores", "labels"], opset=20)
    job.data = save_samples(tmp_path / "images", [{**INPUTS, "x": BOXES + k} for k in range(10)])
    return job


def test_verify_matches_boxes_in_any_order(job):
    job.tune(*ROUTES, "--metric", "boxes", tolerance=0.05)

    def losses(*flags, expect, **outputs):
        data = save_samples(job.folder / "new", [{**INPUTS, **outputs}])
        result = verify(job, *UNTIMED, *flags, "--json", data=data, expect=expect).json
        return {loss["output"]: loss["loss"] for loss in result["losses"]}

    job.ridgeline("run", job.engine, "--data", job.data, "--out", job.folder / "run")
    scores = np.load(job.folder / "run/sample_0/output_1.npy")
    turned = {"boxes": BOXES[::-1], "scores": scores[::-1], "labels": INPUTS["c"][::-1]}
    assert losses(expect=0, **turned) == dict.fromkeys(turned, 0)
    assert losses("--tolerance", "rel-l2=0.05", expect=3, **turned)["boxes"] > 0.5

    other_class = {**turned, "labels": np.array([42, *turned["labels"][1:]])}
    assert losses(expect=3, **other_class) == pytest.approx(dict.fromkeys(turned, 0.1))
    moved = {**turned, "boxes": turned["boxes"] + np.float32([2, 0, 2, 0])}
    assert losses(expect=3, **moved) == pytest.approx({"boxes": 1 / 3, "scores": 0, "labels": 0})


def test_a_route_that_rounds_gets_a_bound_by_the_number_of_boxes(job):
    job.tune(*ROUTES, "--metric", "boxes", tolerance=0.05)
    trial = job.trials()[1]
    assert trial["status"] == "eligible"
    scores = next(loss for loss in trial["losses"] if loss["output"] == "scores")
    assert 0 < scores["held_out_loss"] < 0.001
    assert scores["loss"] == pytest.approx(1 - 0.02275 ** (1 / 100), rel=0.02)


def test_a_study_from_before_the_metric_keeps_its_losses_and_resumes(job):
    job.tune(*ROUTES)
    edit_study(job, "UPDATE trials SET relative = 0.5, noise = 0.01 WHERE id = 2; DELETE FROM finalists")
    assert pick(job, "--metric", "boxes", "--tolerance", 0.05, "--json").json["winner"]["id"] == 2
    before = pick(job, "--tolerance", "linf=1", "--json").json["winner"]
    assert before["id"] == 2

    # An older release finds a loss by its place, among seven metrics for each output.
    with contextlib.closing(sqlite3.connect(job.study)) as study:
        rows = study.execute(
            "SELECT output, metric FROM all_losses WHERE trial = 2 ORDER BY place"
        ).fetchall()
    older = ["rel-l2", "l0", "l1", "l2", "linf", "cos", "top1"]
    assert rows[:21] == [(output, metric) for output in range(3) for metric in older]

    edit_study(
        job, "".join(f"DELETE FROM {kind}_losses WHERE metric = 'boxes';" for kind in ("all", "held_out"))
    )
    assert pick(job, "--tolerance", "linf=1", "--json").json["winner"]["losses"] == before["losses"]
    refusal = pick(job, "--tolerance", 1, "--metric", "boxes", expect=2)
    assert "does not hold the boxes loss" in refusal.stderr
    job.tune("--routes=-gelu=tanh -memory_reuse=*", "--search", "full", "--resume")
    assert len(job.trials()) > 2
    job.tune(*ROUTES, "--resume", "--metric", "boxes", tolerance=0.05)
    pick(job, "--tolerance", 0.05)


def test_verify_explains_another_number_of_rows(job):
    nodes = [helper.make_node("Compress", ["x", "keep"], ["boxes"], axis=0)]
    inputs = {"x": BOXES, "keep": np.arange(10) > 0}
    save_model(job.model, nodes, inputs, ["boxes"])
    job.ridgeline("build", job.model, "-o", job.engine, "--device", "cpu", "--threads", 1)
    data = save_samples(job.folder / "new", [{**inputs, "boxes": BOXES}])

    text = verify(job, *UNTIMED, "--tolerance", 0.06, data=data, expect=3).stdout
    assert "number of rows differs" in text and "9x4" in text and "--metric boxes" in text
    (loss,) = verify(job, *UNTIMED, "--tolerance", 0.06, "--metric", "boxes", "--json", data=data).json[
        "losses"
    ]
    assert (loss["loss"], loss["reason"]) == (pytest.approx(1 / 19), None)
