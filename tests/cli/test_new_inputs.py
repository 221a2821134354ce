"""A tolerance is a promise about inputs that tune has not seen."""

import numpy as np
import pytest
from onnx import helper

from harness import load_outputs, reference_outputs, rel_l2, save_model, save_samples

node = helper.make_node
INT8 = ["--search", "full", "--routes=-precision=int8 -input_scales=static -calibration=max"]


def inputs(count, seed):
    """Their sizes vary, so scales that a few have set clip others."""
    rng = np.random.default_rng(seed)
    return [
        {"x": (rng.normal(size=(1, 256)) * rng.lognormal(0, 0.3)).astype(np.float32)} for _ in range(count)
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.06, (256, 256)).astype(np.float32) for name in ("w0", "w1")}
    nodes = [
        node("MatMul", ["x", "w0"], ["a"]),
        node("Relu", ["a"], ["b"]),
        node("MatMul", ["b", "w1"], ["y"]),
        node("ArgMax", ["y"], ["label"], axis=1),
    ]
    return save_model(
        tmp_path_factory.mktemp("net") / "m.onnx", nodes, inputs(1, 0)[0], ["y", "label"], weights
    )


@pytest.fixture
def tune(ridgeline, device, model, tmp_path):
    def call(samples, *flags):
        data = save_samples(tmp_path / f"data{len(samples)}", samples)
        return ridgeline("tune", model, "-o", tmp_path / "engine", "--data", data, "--device", device, *flags)

    return call


def in_8_bits(result):
    return next(trial for trial in result.json["trials"] if "int8" in trial["route"])


def test_the_bound_holds_on_new_inputs_and_narrows_with_more_samples(
    ridgeline, device, model, tune, tmp_path
):
    fresh = inputs(300, 99)
    data, wanted = save_samples(tmp_path / "fresh", fresh), [reference_outputs(model, x)[0] for x in fresh]
    bounds = []
    for count in (4, 16, 64):
        trial = in_8_bits(tune(inputs(count, count), *INT8, "--tolerance", "inf", "--json"))
        bounds.append(trial["losses"][0]["loss"])
        assert trial["coverage"] == 0.99 and bounds[-1] > trial["losses"][0]["held_out_loss"]
        flags = ["-o", tmp_path / "int8", "--data", tmp_path / f"data{count}", "--device", device]
        ridgeline("build", model, *flags, f"--route={trial['route']}")
        ridgeline("run", tmp_path / "int8", "--data", data, "--out", tmp_path / "out")
        losses = [rel_l2(load_outputs(tmp_path / "out", f"sample_{k}")[0], y) for k, y in enumerate(wanted)]
        assert np.mean(np.array(losses) > bounds[-1]) <= 0.01
    assert bounds[0] > bounds[2]


@pytest.mark.parametrize("place", range(4))
def test_each_sample_is_judged_by_scales_that_never_saw_it(tune, place):
    samples = inputs(8, 0)
    # Just short of an outlier, which no scales would be fitted to.
    samples[place]["x"] *= (
        7.9
        * max(abs(x["x"]).max() for x in samples if x is not samples[place])
        / abs(samples[place]["x"]).max()
    )
    trial = in_8_bits(tune(samples, *INT8, "--tolerance", "inf", "--no-guard", "--json"))
    # Only scales that were fitted without the large sample clip it this badly.
    assert trial["losses"][0]["held_out_loss"] > 0.7


def test_one_sample_cannot_admit_a_fit(tune):
    trial = in_8_bits(tune(inputs(1, 0), *INT8, "--tolerance", 1000, "--tolerance", "label=inf", "--json"))
    assert trial["status"] == "over_tolerance" and trial["losses"][0]["loss"] == "inf"


@pytest.mark.parametrize("tolerance", ["top1=0", "label=0.5"])
def test_no_changed_label_in_a_few_samples_is_not_a_loss_of_zero(tune, model, tolerance):
    def lead(sample):
        second, first = np.sort(reference_outputs(model, sample)[0][0])[-2:]
        return (first - second) / first

    clear = sorted(inputs(200, 1), key=lead)[-16:]
    result = tune(clear, *INT8, "--tolerance", tolerance, "--tolerance", "y=inf", "--json")
    trial = in_8_bits(result)
    assert trial["losses"][1]["held_out_loss"] == 0
    assert trial["status"] == "over_tolerance" and result.json["winner"]["route"] == ""


def test_the_summary_the_report_and_inspect_give_the_share(ridgeline, tune, tmp_path):
    report, sure = tmp_path / "report.html", "the evidence supports all new inputs"
    assert sure in tune(inputs(4, 0), *INT8, "--tolerance", 0, "--report", report).stdout
    assert sure in ridgeline("inspect", tmp_path / "engine").stdout
    assert "The evidence supports 99% of new inputs" in report.read_text()
    # The worst of four samples is passed by one new input in five.
    assert in_8_bits(tune(inputs(16, 0), *INT8, "--tolerance", 1, "--margin", 0, "--json"))["coverage"] == 0.8


def test_samples_that_all_rest_at_a_limit_prove_nothing(ridgeline, device, tmp_path):
    """An alarm that none of the samples raises."""
    rng = np.random.default_rng(0)
    weights = {"w": rng.standard_normal((64, 64), np.float32), "threshold": np.float32(50)}
    steps = [
        ("MatMul", ["x", "w"], "score"),
        ("Sub", ["score", "threshold"], "excess"),
        ("Relu", ["excess"], "y"),
    ]
    samples = [{"x": rng.standard_normal((4, 64), np.float32)} for _ in range(8)]
    nodes = [helper.make_node(kind, operands, [result]) for kind, operands, result in steps]
    model = save_model(tmp_path / "alarm.onnx", nodes, samples[0], ["y"], weights)
    flags = [
        "--data",
        save_samples(tmp_path / "data", samples),
        "--device",
        device,
        "--routes=-precision=int8",
    ]
    _, int8 = ridgeline("tune", model, "-o", tmp_path / "engine", "--tolerance", 0.01, *flags, "--json").json[
        "trials"
    ][:2]
    assert (int8["losses"][0]["held_out_loss"], int8["status"]) == (0, "over_tolerance")
