"""`refit`: new weights under an engine's decisions."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from harness import load_outputs, reference_outputs, rel_l2, save_model, save_samples

node = helper.make_node


def write_net(path, seed, gain=1.0, bias=1.0, hidden=32, activation="Relu", head="head", more=(), x="x"):
    rng = np.random.default_rng(seed)
    weights = {
        "w0": gain * rng.normal(0, 0.2, (hidden, 8, 3, 3)),
        "b0": bias * gain * rng.normal(size=hidden),
        "w1": rng.normal(0, 0.2, (16, hidden, 1, 1)),
    }
    nodes = [
        node("Conv", [x, "w0", "b0"], ["a"], "stem", pads=[1, 1, 1, 1]),
        node(activation, ["a"], ["b"], "act"),
        node("Conv", ["b", "w1"], ["c"], head),
        node(more or "Identity", ["c"], ["y"], "last"),
    ]
    image = helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", 8, 10, 10])
    return save_model(
        path, nodes, [image], ["y"], {name: w.astype(np.float32) for name, w in weights.items()}
    )


def images(count, batch=2, seed=0):
    rng = np.random.default_rng(seed)
    return [{"x": rng.normal(size=(batch, 8, 10, 10)).astype(np.float32)} for _ in range(count)]


class Job:
    def __init__(self, ridgeline, device, folder):
        self.ridgeline, self.device, self.folder = ridgeline, device, folder
        self.old, self.engine, self.out = write_net(folder / "old.onnx", 0), folder / "engine", folder / "out"
        self.data = save_samples(folder / "data", images(16))

    def make(self, command, *flags):
        self.ridgeline(
            command, self.old, "-o", self.engine, "--device", self.device, "--data", self.data, *flags
        )

    def refit(self, model, *flags, expect=0):
        return self.ridgeline("refit", self.engine, model, "-o", self.out, *flags, expect=expect)

    def layers(self, engine):
        layers = self.ridgeline("inspect", engine, "--json").json["layers"]
        return [(layer["name"], layer["precision"], layer["tactic"]) for layer in layers]

    def loss(self, model, batch=2):
        [sample] = images(1, batch, seed=9)
        data = save_samples(self.folder / f"unseen{batch}", [sample])
        self.ridgeline("run", self.out, "--data", data, "--out", self.folder / f"run{batch}")
        return rel_l2(load_outputs(self.folder / f"run{batch}")[0], reference_outputs(model, sample)[0])


@pytest.fixture
def job(ridgeline, device, tmp_path):
    return Job(ridgeline, device, tmp_path)


@pytest.fixture
def int8(job):
    """Refitting an engine to its own model gives it a tolerance, without a tune that might choose floats."""
    job.make("build", "--precision", "int8", "--select", "exhaustive")
    job.ridgeline("refit", job.engine, job.old, "-o", job.engine, "--data", job.data, "--tolerance", 0.2)
    return job


def test_a_tuned_engine_keeps_its_decisions_tolerance_and_range(job):
    job.make(
        "tune",
        "--tolerance",
        1e-4,
        "--metric",
        "cos",
        "--precision",
        "fp32",
        "--routes=-select=exhaustive",
        "--search",
        "full",
    )
    new = write_net(job.folder / "new.onnx", 1)
    done = job.refit(new, "--data", job.data, "--save-plan", job.folder / "plan.json", "--json").json
    [loss] = done["evidence"]["losses"]
    assert (done["passed"], loss["metric"], loss["tolerance"]) == (True, "cos", 1e-4)
    assert job.layers(job.out) == job.layers(job.engine)
    assert job.loss(new, batch=5) < 1e-5
    job.ridgeline("verify", job.out, "--data", job.data, "--max-latency", "inf")
    job.ridgeline("build", new, "--plan", job.folder / "plan.json", "-o", job.folder / "again")
    assert (job.folder / "again").read_bytes() == job.out.read_bytes()
    assert "random inputs" in job.refit(new).stderr


def test_scales_are_fitted_to_the_new_weights(int8):
    new = write_net(int8.folder / "new.onnx", 1, gain=30)
    [loss] = int8.refit(new, "--data", int8.data, "--json").json["evidence"]["losses"]
    assert 0 < loss["held_out_loss"] < loss["loss"] < loss["tolerance"] == 0.2
    assert int8.layers(int8.out) == int8.layers(int8.engine)
    assert int8.loss(new) < 0.08
    assert "--data" in int8.refit(new, expect=2).stderr


def test_the_layers_that_a_budget_left_wide_stay_so(job):
    job.make("build", "--precision", "int8", "--route=-error_budget=0")
    assert all(precision != "int8" for _, precision, _ in job.layers(job.engine))
    new = write_net(job.folder / "new.onnx", 1)
    job.refit(new, "--data", job.data)
    assert job.layers(job.out) == job.layers(job.engine)


def test_an_engine_that_keeps_its_model_takes_the_new_one(job):
    def write(path, seed):
        model = onnx.load(write_net(path, seed))
        # A length that is left open can only be planned call by call.
        model.graph.node[-1].CopyFrom(node("DFT", ["d"], ["y"], "last", axis=0))
        model.graph.node.insert(3, node("ReduceMean", ["c"], ["d"], "mean", axes=[3]))
        model.graph.output[0].type.tensor_type.ClearField("shape")
        onnx.save(model, path)
        return path

    job.old = write(job.old, 0)
    job.make("build", "--max-shape", "x:8x8x10x10")
    new = write(job.folder / "new.onnx", 1)
    assert job.refit(new, "--data", job.data, "--tolerance", 1e-5, "--json").json["flexible"]["keeps_model"]
    assert job.loss(new, batch=4) < 1e-5
    assert job.ridgeline("compare", job.out, new, "--data", job.data, "--json").json["first"] is None


def test_a_tolerance_of_accuracy_needs_labels(int8):
    flags = ["--data", int8.data, "--tolerance", 0.5, "--metric", "accuracy"]
    assert "label" in int8.refit(int8.old, *flags, expect=2).stderr


def test_a_miss_writes_nothing(int8):
    before = int8.engine.read_bytes()
    flags = ["--data", int8.data, "--tolerance", 1e-4, "--json"]
    missed = int8.ridgeline(
        "refit", int8.engine, write_net(int8.folder / "new.onnx", 1), "-o", int8.engine, *flags, expect=3
    )
    assert (missed.json["passed"], missed.json["engine"]) == (False, None)
    assert "output 'y'" in missed.stderr
    assert int8.engine.read_bytes() == before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"hidden": 48}, ["'stem'", "32x8x3x3", "48x8x3x3"]),
        ({"activation": "Tanh"}, ["'stem'", "relu", "tanh"]),
        ({"more": "Softmax"}, ["lacks node 'last'", "softmax"]),
        ({"x": "image"}, ["input 0", "'x'", "'image'"]),
        ({"head": "tail"}, ["'head' is now called 'tail'"]),
    ],
)
def test_another_architecture_is_refused_by_its_first_difference(job, change, words):
    job.make("build", "--precision", "int8")
    before, new = job.engine.read_bytes(), write_net(job.folder / "new.onnx", 1, **change)
    message = job.ridgeline("refit", job.engine, new, "-o", job.engine, "--data", job.data, expect=2).stderr
    assert all(word in message for word in words), message
    assert job.engine.read_bytes() == before


def test_zero_biases_and_other_names_are_no_other_architecture(job):
    job.make("build", "--select", "exhaustive")
    new = write_net(job.folder / "new.onnx", 1, bias=0, head="tail")
    job.refit(new)
    assert job.loss(new) < 1e-5
    assert job.layers(job.out)[-1][1:] == job.layers(job.engine)[-1][1:]


def test_each_of_several_plans_is_fitted_to_its_own_samples(job):
    plans = []
    for batch in (1, 4):
        plans += ["--plan", job.folder / f"{batch}.json"]
        data = save_samples(job.folder / f"batch{batch}", images(8, batch))
        flags = [
            "--data",
            data,
            "--shape",
            f"x:{batch}x8x10x10",
            "--precision",
            "int8",
            "--save-plan",
            plans[-1],
        ]
        job.ridgeline("build", job.old, "-o", job.engine, "--device", job.device, *flags)
    job.ridgeline("build", job.old, "-o", job.engine, *plans, "--max-shape", "x:8x8x10x10")
    new = write_net(job.folder / "new.onnx", 1, gain=30)
    assert "4x8x10x10" in job.refit(new, "--data", job.folder / "batch1", expect=2).stderr
    job.refit(new, "--data", save_samples(job.folder / "both", images(8, 1) + images(8, 4)))
    assert all(job.loss(new, batch) < 0.08 for batch in (1, 4, 7))
