"""`verify`, and `bench --trace`."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import load_outputs, reference_outputs, rel_l2, save_model, save_samples
from small_models import conv_net
from test_pick import edit_study
from test_tune import Job, random_inputs, write_model

INPUTS = random_inputs()
UNTIMED = ["--max-latency", "inf"]


@pytest.fixture
def job(ridgeline, tmp_path):
    job = Job(ridgeline, tmp_path)
    rows = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 32])
    nodes = [helper.make_node("Gelu", ["x"], ["y"], name="gelu"), helper.make_node("Neg", ["x"], ["z"])]
    save_model(job.model, nodes, [rows], ["y", "z"], opset=20)
    return job


def make_engine(job, *pick_flags, tune_flags=(), latency_ms=1000):
    """An engine with a tanh GELU, tuned to 0.001. Its recorded latency is set, and rests on no machine."""
    job.tune("--routes=-gelu=tanh", "--search", "full", *tune_flags, tolerance=0)
    edit_study(
        job,
        f"""UPDATE trials SET relative = 0.5, noise = 0.01 WHERE id = 2;
            UPDATE trials SET latency_ms = {2 * latency_ms}; DELETE FROM finalists""",
    )
    flags = pick_flags if "--tolerance" in pick_flags else ["--tolerance", 0.001, *pick_flags]
    picked = job.ridgeline("pick", job.study, "-o", job.engine, "--threads", 1, *flags, "--json").json
    assert picked["winner"]["id"] == 2
    return picked["winner"]


def verify(job, *flags, data=None, expect=0, threads=1):
    common = ["--data", data or job.data, "--threads", threads, "--seconds", 0.01]
    return job.ridgeline("verify", job.engine, *common, *flags, expect=expect)


def with_outputs(job, inputs):
    return [{**x, **dict(zip("yz", reference_outputs(job.model, x), strict=True))} for x in inputs]


def hard_sample(rows=64):
    """Far below zero a GELU is tiny, and its tanh form is off by a large share."""
    return {"x": np.linspace(-4, -3, rows * 32, dtype=np.float32).reshape(rows, 32)}


def test_a_tuned_engine_passes_on_its_own_samples(ridgeline, tmp_path, device):
    job = Job(ridgeline, tmp_path)
    winner = job.tune("--budget", 3, "--json", device=device).json["winner"]
    found = verify(job, *UNTIMED, "--strict", "--json").json
    assert (found["passed"], found["failed"], found["changes"]) == (True, [], [])
    assert [loss["recorded_loss"] for loss in found["losses"]] == [loss["loss"] for loss in winner["losses"]]
    assert found["latencies"][0]["recorded_ms"] == winner["latency_ms"]


def test_new_data_can_break_the_tolerance(job, ridgeline):
    winner = make_engine(job)
    assert verify(job, "--json").json["losses"][0]["loss"] == winner["losses"][0]["held_out_loss"] > 0
    assert verify(job).stdout.endswith("PASSED\n")

    samples = [INPUTS[0], hard_sample(), INPUTS[1]]
    hard = save_samples(job.folder / "hard", samples)
    found = verify(job, "--json", data=hard, expect=3).json
    y, z = found["losses"]
    assert (found["failed"], y["passed"], y["worst_sample"], z["passed"]) == (
        ["tolerance"],
        False,
        "sample_1",
        True,
    )
    assert [change["kind"] for change in found["changes"]] == ["samples"]
    ridgeline("run", job.engine, "--data", hard, "--out", job.folder / "y")
    actual = rel_l2(
        load_outputs(job.folder / "y", "sample_1")[0], reference_outputs(job.model, samples[1])[0]
    )
    assert y["loss"] == pytest.approx(actual, rel=0.01)
    assert verify(job, data=hard, expect=3).stdout.endswith("FAILED: tolerance\n")
    verify(job, "--tolerance", y["loss"], "--strict", data=hard)
    verify(job, "--tolerance", "linf=0.001", data=hard)


def test_the_reference_is_the_samples_own_or_else_the_models(job):
    make_engine(job)
    labelled = with_outputs(job, INPUTS)
    job.study.unlink()
    write_model(job.engine.with_name("other.onnx"))
    assert "Give --model" in verify(job, expect=2).stderr
    assert "another model" in verify(job, "--model", job.engine.with_name("other.onnx"), expect=2).stderr
    assert verify(job, "--model", job.model, "--json").json["computed_references"] == 3
    beside = Path(shutil.copy(job.model, job.engine.parent))
    verify(job)
    beside.unlink()

    save_samples(job.data, labelled)
    assert verify(job, "--json").json["computed_references"] == 0
    labelled[2]["z"][0, 0] = np.inf
    save_samples(job.data, labelled)
    assert verify(job, "--json", expect=3).json["losses"][1]["loss"] == "inf"


def test_latency_is_held_to_the_tuned_one_or_to_a_bound(job):
    make_engine(job, latency_ms=1e-6)
    found = verify(job, "--json", expect=3).json
    assert (found["failed"], found["latencies"][0]["limit_ms"]) == (["latency"], pytest.approx(1.5e-6))
    verify(job, "--max-slowdown", 1e9)
    verify(job, "--max-latency", 1000)
    verify(job, "--max-latency", 1000, "--max-slowdown", 2, expect=3)

    make_engine(job, "--max-latency", 500, latency_ms=1e-6)
    assert verify(job, "--json").json["latencies"][0]["limit_ms"] == 500


@pytest.mark.parametrize("metric", ["rel-l2", "l0"])
def test_l0_keeps_the_closeness_that_it_was_tuned_with(job, metric):
    make_engine(job, "--tolerance", "l0=0", tune_flags=["--atol", 0.01, "--rtol", 0, "--metric", metric])
    verify(job)
    verify(job, "--atol", 1e-6, expect=3)


def test_it_says_what_has_changed(job, ridgeline):
    make_engine(job)
    assert "the thread count was 1 and is 2 here" in verify(job, threads=2).stdout
    assert verify(job, "--strict", "--json", threads=2, expect=3).json["failed"] == ["changes"]

    ridgeline("pick", job.study, "--tolerance", 0.001, "-o", job.engine, "--save-plan", job.folder / "plan")
    plan = json.loads((job.folder / "plan").read_text())
    library = next(iter(plan["device"]["versions"]))
    plan["device"]["versions"][library] = plan["release"] = "0.0.1"
    (job.folder / "plan").write_text(json.dumps(plan))
    ridgeline("build", job.model, "--plan", job.folder / "plan", "-o", job.engine)
    device, release = verify(job, "--json").json["changes"]
    assert (device["kind"], release["kind"]) == ("device", "release")
    assert device["text"].startswith(f"{library} was 0.0.1 and is ")


def test_a_flexible_engine_is_checked_at_every_shape_of_the_data(job):
    make_engine(job, "--max-shape", "x:100x32")
    assert verify(job, "--json").json["changes"] == []
    others = save_samples(job.folder / "others", [*random_inputs(1, rows=7), *random_inputs(1, rows=90)])
    found = verify(job, "--json", data=others).json
    assert [change["kind"] for change in found["changes"]] == ["samples"]
    assert [timing["shapes"]["x"][0] for timing in found["latencies"]] == [64]
    bounded = verify(job, "--max-latency", 1000, "--json", data=others).json
    assert [timing["shapes"]["x"][0] for timing in bounded["latencies"]] == [7, 64, 90]

    save_samples(others, [hard_sample(rows=5)])
    assert verify(job, "--json", data=others, expect=3).json["losses"][0]["worst_sample"] == "sample_0"
    save_samples(others, random_inputs(1, rows=101))
    assert "sample_0" in verify(job, data=others, expect=2).stderr


def test_an_engine_whose_sizes_depend_on_values(job, ridgeline):
    nodes = [
        helper.make_node("Greater", ["x", "zero"], ["keep"]),
        helper.make_node("NonZero", ["keep"], ["places"]),
        helper.make_node("Transpose", ["places"], ["rows"]),
        helper.make_node("GatherND", ["x", "rows"], ["kept"]),
        helper.make_node("Gelu", ["kept"], ["y"]),
    ]
    save_model(job.model, nodes, INPUTS[0], ["y"], {"zero": np.float32(0)}, opset=20)
    ridgeline("build", job.model, "-o", job.engine, "--device", "cpu", "--route=-gelu=tanh")
    model = ["--model", job.model]
    assert verify(job, *model, "--tolerance", 0.001, "--json").json["losses"][0]["loss"] > 1e-6
    verify(job, *model, "--tolerance", 1e-6, expect=3)


def test_a_time_over_one_mix_of_shapes_is_not_held_against_another(job):
    save_samples(job.data, [*random_inputs(2, rows=4), *random_inputs(1, rows=90)])
    make_engine(job, latency_ms=1e-9)
    assert verify(job, "--json", expect=3).json["failed"] == ["latency"]
    others = save_samples(job.folder / "others", random_inputs(1, rows=7))
    assert verify(job, "--json", data=others).json["latencies"][0]["recorded_ms"] is None


def test_what_cannot_be_checked_is_refused(job, ridgeline):
    ridgeline(
        "build", job.model, "-o", job.engine, "--data", job.data, "--device", "cpu", "--route=-gelu=tanh"
    )
    assert "Give --tolerance" in verify(job, expect=2).stderr
    assert (
        "Give --max-latency"
        in verify(job, "--tolerance", 1, "--max-slowdown", 2, "--model", job.model, expect=2).stderr
    )
    make_engine(job)
    assert "no output 'w'" in verify(job, "--tolerance", "w=1", expect=2).stderr
    assert "needs a --tolerance" in verify(job, "--metric", "cos", expect=2).stderr
    assert "cuda" in verify(job, "--device", "cuda", expect=2).stderr
    assert "absent" in verify(job, "--json", data=job.folder / "absent", expect=2).json["error"]
    save_samples(job.data, [{"x": INPUTS[0]["x"] * np.float32("nan")}])
    assert "holds NaN" in verify(job, expect=2).stderr
    save_samples(job.data, [{"x": np.ones((64, 5), np.float32)}])
    assert "sample_0" in verify(job, expect=2).stderr


def test_the_trace_has_each_layer_end_to_end(ridgeline, tmp_path, device):
    net, engine, trace = conv_net(tmp_path), tmp_path / 'a "quoted" engine', tmp_path / "trace.json"
    ridgeline("build", net.model, "-o", engine, "--data", net.data, "--device", device)
    assert "two files" in ridgeline("bench", engine, "--trace", engine, expect=2).stderr
    bench = ridgeline("bench", engine, "--trace", trace, "--profile", "--seconds", 0.01, "--json").json

    events = json.loads(trace.read_text())["traceEvents"]
    *layers, run = [event for event in events if event["ph"] == "X"]
    assert [layer["args"] for layer in layers] == bench["layers"]
    assert all(layer["dur"] == pytest.approx(1000 * layer["args"]["ms"], abs=0.125) for layer in layers)
    assert all(a["ts"] + a["dur"] == b["ts"] for a, b in pairwise(layers))
    assert (run["ts"], run["dur"]) == (layers[0]["ts"], layers[-1]["ts"] + layers[-1]["dur"])
    named = {event["tid"] for event in events if event["name"] == "thread_name"}
    assert named == {event["tid"] for event in [*layers, run]}
