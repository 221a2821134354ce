"""Samples with class labels, and the metrics for logits."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness import load_outputs, save_model, save_samples

ROWS, CLASSES, COUNT = 64, 10, 12
INT8 = "--routes=-precision=int8"


class Classifier:
    """Its logits lie close together, so that 8 bits change some of its answers."""

    def __init__(self, ridgeline, folder):
        rng = np.random.default_rng(0)
        weights = (1 + 0.05 * rng.normal(size=(32, CLASSES))).astype(np.float32)
        self.x = rng.normal(size=(COUNT, ROWS, 32)).astype(np.float32)
        self.logits = self.x.astype(np.float64) @ weights
        self.labels = (self.logits + 0.02 * rng.normal(size=self.logits.shape)).argmax(-1)
        self.labels[:, 0] = -100
        nodes = [
            helper.make_node("MatMul", ["x", "w"], ["logits"]),
            helper.make_node("ArgMax", ["logits"], ["class"], axis=1),
        ]
        self.model = save_model(
            folder / "m.onnx", nodes, {"x": self.x[0]}, ["logits", "class"], {"w": weights}
        )
        self.ridgeline, self.folder, self.engine = ridgeline, folder, folder / "engine"
        self.data = self.samples("data", "labels", self.labels)

    def samples(self, name, key, labels):
        return save_samples(
            self.folder / name, ({"x": x, key: y} for x, y in zip(self.x, labels, strict=True))
        )

    def compile(self, command, *flags, data=None, expect=0):
        files = ["-o", self.engine, "--data", data or self.data]
        return self.ridgeline(command, self.model, *files, "--device", "cpu", "--json", *flags, expect=expect)

    def verify(self, data, tolerance, *flags, expect=0):
        flags = ["--tolerance", tolerance, "--tolerance", "inf", "--seconds", 0, *flags]
        return self.ridgeline(
            "verify", self.engine, "--model", self.model, "--data", data, *flags, expect=expect
        )

    def accuracy(self, logits):
        return (logits.argmax(-1) == self.labels)[:, 1:].mean()


@pytest.fixture
def net(ridgeline, tmp_path):
    return Classifier(ridgeline, tmp_path)


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def test_verify_measures_the_drop_and_the_divergence(net, ridgeline, tmp_path):
    net.compile("build", "--precision", "int8")
    ridgeline("run", net.engine, "--data", net.data, "--out", tmp_path / "out")
    got = np.stack([load_outputs(tmp_path / "out", f"sample_{k}")[0] for k in range(COUNT)])
    drop = net.accuracy(net.logits) - net.accuracy(got)
    assert drop > 0

    np.savez(tmp_path / "stack.npz", x=net.x, labels=net.labels)
    for k in range(COUNT):
        (folder := tmp_path / "pb" / f"test_data_set_{k}").mkdir(parents=True)
        onnx.save_tensor(numpy_helper.from_array(net.x[k]), folder / "input_0.pb")
        onnx.save_tensor(numpy_helper.from_array(net.labels[k].astype(np.int32)), folder / "labels_0.pb")
    for data, output in (
        (net.data, "logits"),
        (tmp_path / "stack.npz", "logits"),
        (tmp_path / "pb", "logits"),
        (net.samples("named", "class:labels", net.labels), "class"),
    ):
        losses = net.verify(data, f"{output}:accuracy={drop / 2}", "--json", expect=3).json["losses"]
        loss = next(loss for loss in losses if loss["output"] == output)
        assert (loss["loss"], loss["labels"]) == (pytest.approx(drop), COUNT * (ROWS - 1))
        assert loss["reference_accuracy"] == pytest.approx(net.accuracy(net.logits))
    assert f"gets {net.accuracy(got):.2%} of" in net.verify(net.data, "logits:accuracy=1").stdout

    wanted = log_softmax(net.logits)
    divergence = (np.exp(wanted) * (wanted - log_softmax(got))).sum(-1).mean(-1).max()
    assert net.verify(net.data, "logits:kl=1", "--json").json["losses"][0]["loss"] == pytest.approx(
        divergence, rel=1e-3
    )


def test_tune_bounds_the_drop_and_pick_can_change_the_metric(net, ridgeline):
    trials = net.compile("tune", INT8, "--tolerance", "logits:accuracy=0", "--tolerance", "inf").json[
        "trials"
    ]
    assert [trial["status"] for trial in trials] == ["eligible", "over_tolerance"]
    drop = trials[1]["losses"][0]
    assert 0 <= drop["held_out_loss"] < drop["loss"]

    def picked(tolerance, expect=0):
        flags = ["-o", net.engine, "--tolerance", tolerance, "--tolerance", "inf", "--json"]
        return ridgeline("pick", f"{net.engine}.study", *flags, expect=expect)

    assert picked(f"logits:accuracy={1.01 * drop['loss']}").json["trials"][1]["status"] == "eligible"
    assert picked("logits:top1=1").json["trials"][1]["losses"][0]["loss"] > drop["loss"]
    assert 0 < picked("logits:kl=1").json["trials"][1]["losses"][0]["loss"] < 0.01
    assert "does not hold the accuracy loss of output 'class'" in picked("class:accuracy=1", expect=2).stderr


def test_labels_that_are_missing_or_do_not_fit_are_refused(net):
    net.compile("build")
    for name, labels, message in (
        ("floats", net.labels.astype(np.float32), "Save them as integers"),
        ("short", net.labels[:, :5], "labels have shape 5,"),
        ("high", net.labels + CLASSES, "only 10 classes"),
        ("none", net.labels * 0 - 1, "'logits:labels'"),
    ):
        data = net.samples(name, "labels", labels)
        assert message in net.verify(data, "logits:accuracy=1", expect=2).stderr
        flags = ["--tolerance", "logits:accuracy=1", "--tolerance", "inf"]
        assert message in net.compile("tune", INT8, *flags, data=data, expect=2).stderr
    assert (
        "Did you mean 'labels'"
        in net.verify(net.samples("typo", "label", net.labels), "0.1", expect=2).stderr
    )
