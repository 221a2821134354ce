"""Operators and tactics from a user's library."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

from harness import load_outputs, open_sizes, rel_l2, save_model, save_samples
from plugin_libraries import ALPHA, AWKWARD, EXAMPLE, compile_plugin, snake, snake_model


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return compile_plugin(EXAMPLE, tmp_path_factory.mktemp("plugin") / "example.so")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return compile_plugin(AWKWARD, tmp_path_factory.mktemp("plugin") / "awkward.so")


class Job:
    """One model, and the commands on it. They load `plugin` unless that is None."""

    def __init__(self, ridgeline, model, plugin, device="cpu"):
        self.ridgeline, self.model, self.plugin, self.device = ridgeline, model, plugin, device
        self.folder = model.parent
        self.engine, self.plan = self.folder / "engine", self.folder / "plan.json"

    def __call__(self, *args, **options):
        return self.ridgeline(*args, *(["--plugin", self.plugin] if self.plugin else []), **options)

    def compile(self, *flags, command="build", **options):
        files = ["-o", self.engine, "--save-plan", self.plan]
        return self(command, self.model, *files, "--device", self.device, *flags, **options)

    def attempt(self, x, **options):
        data = save_samples(self.folder / "given", [{"x": x}])
        return self("run", self.engine, "--data", data, "--out", self.folder / "out", **options)

    def run(self, x):
        self.attempt(x)
        return load_outputs(self.folder / "out")

    def tactics(self):
        return {layer["op"]: layer["tactic"] for layer in json.loads(self.plan.read_text())["layers"]}


def lone(folder, kind, x, outputs=("y",), inputs=("x",), weights=None, **attributes):
    domain, _, name = kind.rpartition(".")
    node = helper.make_node(name, inputs, outputs, "lone", domain=domain or None, **attributes)
    ports = [y if y == "y" else helper.make_tensor_value_info(y, onnx.TensorProto.INT64, []) for y in outputs]
    return save_model(folder / "model.onnx", [node], {"x": x}, ports, weights)


@pytest.mark.parametrize("route", ["", "-plugin_kernels=off", "-precision=int8 -plugin_kernels@snake=on"])
@pytest.mark.parametrize("attributes", [{}, {"epsilon": 0.5}])
def test_an_operator_runs_by_its_kernel_or_its_body(ridgeline, device, example, route, attributes, tmp_path):
    x = normal(2, 4, 50)
    job = Job(ridgeline, snake_model(tmp_path / "m.onnx", x, **attributes), example, device)
    job.compile(f"--route={route}", "--data", save_samples(tmp_path / "data", [{"x": x}]))
    has_kernel = device == "cpu" and "off" not in route
    assert job.tactics().get("plugin") == ("plugin.example" if has_kernel else None)
    assert json.loads(job.plan.read_text())["plugins"] == {"example": "1.0"}
    if not has_kernel:
        job.plugin = None
    assert rel_l2(job.run(x)[0], snake(x, **attributes)) < (0.05 if "int8" in route else 1e-5)


def test_trtexec_loads_plugins(ridgeline, example, awkward, tmp_path):
    flags = [f"--onnx={lone(tmp_path, 'test.Negate', normal(8))}", "--device=cpu", "--duration=0"]
    assert "test.Negate" in ridgeline("trtexec", *flags, expect=2).stderr
    assert "PASSED" in ridgeline("trtexec", *flags, f"--plugin={example}", f"--plugin={awkward}").stdout


def test_the_body_takes_what_the_kernel_declines(ridgeline, example, tmp_path):
    x = normal(2, 4, 50).astype(np.float16)
    job = Job(ridgeline, snake_model(tmp_path / "m.onnx", x), example)
    job.compile()
    assert "plugin" not in job.tactics() and rel_l2(job.run(x)[0], snake(x)) < 2e-3


def test_a_tune_serves_open_sizes_and_its_plan_rebuilds_it(ridgeline, example, tmp_path):
    job = Job(ridgeline, snake_model(tmp_path / "m.onnx", normal(2, 4, 50)), example)
    open_sizes(job.model, lambda axis: axis != 1)
    data = save_samples(tmp_path / "data", [{"x": normal(n, 4, 9 * n)} for n in (1, 2, 3, 4)])
    flags = ["--data", data, "--tolerance", 1e-4, "--routes=-plugin_kernels=*", "--search", "full", "--json"]
    trials = job.compile(*flags, command="tune").json["trials"]
    assert len(trials) >= 2 and all(trial["loss"] < 1e-4 for trial in trials)
    for x in (normal(1, 4, 1), normal(7, 4, 333)):
        assert rel_l2(job.run(x)[0], snake(x)) < 1e-5
    job("build", job.model, "-o", tmp_path / "again", "--plan", job.plan)
    assert (tmp_path / "again").read_bytes() == job.engine.read_bytes()
    job("verify", job.engine, "--data", data, "--max-slowdown", "inf")


def test_sizes_attributes_workspace_and_optional_inputs_reach_a_kernel(ridgeline, awkward, tmp_path):
    given = {"inputs": ["x", "", "w"], "weights": {"w": normal(10)}, "times": 3, "label": b"a,\xff)"}
    job = Job(ridgeline, lone(tmp_path, "test.Repeat", normal(5), ["y", "n"], **given), awkward)
    open_sizes(job.model)
    job.compile()
    for x in (normal(1), normal(100_000)):
        y, n = job.run(x)
        assert np.array_equal(y, np.tile(x, 3)) and n == 14
    assert job.run(normal(0))[0].shape == (0,)
    assert "thirteen is unlucky" in job.attempt(np.float32([13]), expect=2).stderr


def test_a_kernel_runs_on_either_device_and_in_a_loop(ridgeline, device, awkward, tmp_path):
    body = onnx.parser.parse_graph(
        "b (int64 i, bool go, float[3,4] a) => (bool on, float[3,4] d)"
        "{ on = Identity(go) t = Transpose(a) c = test.Copy(t) u = Transpose(c) d = Add(u, u) }"
    )
    nodes = [
        helper.make_node("Copy", ["x"], ["first"], domain="test"),
        helper.make_node("Loop", ["trips", "", "first"], ["y"], body=body),
    ]
    x = normal(3, 4)
    job = Job(
        ridgeline,
        save_model(tmp_path / "m.onnx", nodes, {"x": x}, ["y"], {"trips": np.int64(100)}),
        awkward,
        device,
    )
    job.compile()
    assert np.array_equal(job.run(x)[0], x * np.float32(2.0**100))


def test_compare_finds_a_kernel_that_disagrees_with_its_body(ridgeline, device, awkward, tmp_path):
    job = Job(ridgeline, lone(tmp_path, "test.Negate", normal(8)), awkward, device)
    job.compile()
    data = save_samples(tmp_path / "data", [{"x": normal(8)}])
    assert "'lone'" in job("compare", job.engine, job.model, "--data", data, expect=None).stdout


def test_a_plugin_may_redefine_an_operator_in_terms_of_ridgelines(ridgeline, awkward, tmp_path):
    job = Job(ridgeline, lone(tmp_path, "Sign", normal(8)), awkward)
    job.compile()
    assert np.array_equal(job.run(normal(8))[0], 2 * np.sign(normal(8)))


def test_a_missing_or_changed_plugin_is_named(ridgeline, awkward, tmp_path):
    x = normal(5)
    job = Job(ridgeline, lone(tmp_path, "test.Repeat", x, times=2), awkward)
    job.compile()
    assert str(awkward.parent).encode() not in job.engine.read_bytes()
    job.plugin = None
    assert "plugin 'awkward' of version 1" in job.attempt(x, expect=2).stderr
    assert "--plugin" in job.compile(expect=2).stderr
    assert job("inspect", job.engine, "--json").json["layers"][0]["tactic"] == "plugin.awkward"
    job.plugin = compile_plugin(AWKWARD, tmp_path / "2.so", VERSION='"2"')
    assert "plugin 'awkward' was 1 and is 2" in job.attempt(x).stderr
    assert job("inspect", job.engine, "--json").json["launches"] == 1
    job.plugin = compile_plugin(AWKWARD, tmp_path / "3.so", VERSION='"3"', EXTRA=1)
    assert "other outputs" in job.attempt(x, expect=2).stderr


def test_an_engine_that_keeps_its_model_names_its_plugin_too(ridgeline, awkward, tmp_path):
    nodes = [
        helper.make_node("Copy", ["x"], ["copied"], domain="test"),
        helper.make_node("ArgMax", ["copied"], ["axis"]),
        helper.make_node("Unsqueeze", ["copied", "axis"], ["y"]),
    ]
    x = np.float32([1, 2])
    job = Job(ridgeline, save_model(tmp_path / "m.onnx", nodes, {"x": x}, ["y"]), awkward)
    job.compile()
    assert job.run(x)[0].tolist() == [[1], [2]]
    job.plugin = None
    assert "plugin 'awkward' of version 1" in job.attempt(x, expect=2).stderr


def test_a_tactic_is_chosen_by_measurement_or_a_pin_and_never_unseen(ridgeline, example, tmp_path):
    x = normal(20_000, 3, 3)
    job = Job(ridgeline, lone(tmp_path, "Det", x), example)
    job.compile()
    assert job.tactics() == {"det": "generic"} and "plugins" not in json.loads(job.plan.read_text())
    listed = job("tactics", job.model, "--device", "cpu", "--measure").stdout
    assert "plugin.example:cofactors=1" in listed
    job.compile("--route=-tactic=plugin.example")
    assert job.tactics() == {"det": "plugin.example:cofactors=1"}
    assert json.loads(job.plan.read_text())["plugins"] == {"example": "1.0"}
    assert rel_l2(job.run(x)[0], np.linalg.det(x)) < 1e-6
    job.plugin = None
    assert "plugin.example" in job.attempt(x).stderr
    assert rel_l2(job.run(x)[0], np.linalg.det(x)) < 1e-6


def test_a_fast_wrong_tactic_never_wins(ridgeline, device, awkward, tmp_path):
    x = normal(64, 1000)
    job = Job(ridgeline, lone(tmp_path, "Softmax", x), awkward, device)
    for select in ("heuristic", "measure", "exhaustive"):
        job.compile("--select", select)
        assert "plugin" not in job.tactics()["softmax"]
        assert rel_l2(job.run(x)[0], np.exp(x) / np.exp(x).sum(1, keepdims=True)) < 1e-5
    assert "plugin.awkward:idle=1" in job("tactics", job.model, "--device", device, "--measure").stdout


def test_a_tactic_is_not_offered_an_attribute_that_it_does_not_know(ridgeline, awkward, tmp_path):
    job = Job(ridgeline, lone(tmp_path, "LogSoftmax", normal(4, 8)), awkward)
    assert (
        "does not know the attribute 'log'" in job.compile("--route=-tactic=plugin.awkward", expect=2).stderr
    )


def test_another_version_is_measured_and_tuned_again(ridgeline, awkward, tmp_path):
    job = Job(ridgeline, lone(tmp_path, "Softmax", normal(4, 8)), awkward)
    cache, tune = tmp_path / "timings", ["--tolerance", 0.01, "--routes=-select=measure"]
    job.compile(*tune, "--timing-cache", cache, command="tune")
    assert b"plugin awkward 1" in cache.read_bytes()
    job.plugin = compile_plugin(AWKWARD, tmp_path / "2.so", VERSION='"2"')
    assert "plugin awkward" in job.compile(*tune, "--timing-cache", cache, "--resume", command="tune").stderr
    assert b"plugin awkward 2" in cache.read_bytes()


@pytest.mark.parametrize(
    ("kind", "x", "attributes", "cause"),
    [
        ("test.Repeat", normal(4), {"times": 1, "colour": 2}, "does not know the attribute 'colour'"),
        ("test.Repeat", normal(4), {"times": 1, "label": ["a", "b"]}, "not numbers or text"),
        ("test.Repeat", normal(4), {"times": -1}, "shape"),
        ("test.Repeat", np.zeros(4, np.int32), {"times": 1}, "only floats repeat"),
        ("test.OnGpu", normal(4), {}, "neither a kernel for the cpu device nor a body"),
        ("test.Garbled", normal(4), {}, "no ONNX function"),
    ],
)
def test_a_node_that_the_plugin_cannot_take_is_named(
    ridgeline, awkward, kind, x, attributes, cause, tmp_path
):
    message = Job(ridgeline, lone(tmp_path, kind, x, **attributes), awkward).compile(expect=2).stderr
    assert "'lone'" in message and cause in message


def test_shapes_that_do_not_fit_are_refused(ridgeline, example, tmp_path):
    job = Job(ridgeline, snake_model(tmp_path / "m.onnx", normal(1, 4, 5), ALPHA[:1]), example)
    assert "a value for each channel" in job.compile(expect=2).stderr


def test_a_library_that_is_no_plugin_is_refused(ridgeline, awkward, tmp_path):
    job = Job(ridgeline, lone(tmp_path, "Relu", normal(4)), awkward)
    empty = tmp_path / "empty.c"
    empty.write_text("int nothing;\n")
    causes = {
        tmp_path / "absent.so": "No such file",
        job.model: "does not load",
        compile_plugin(empty, tmp_path / "empty.so"): "ridgeline_plugin",
        compile_plugin(AWKWARD, tmp_path / "abi.so", ABI=99): "ABI 99",
        compile_plugin(AWKWARD, tmp_path / "name.so", NAME='"a:b"'): "its name must be",
        compile_plugin(AWKWARD, tmp_path / "twin.so"): "loaded already",
        compile_plugin(AWKWARD, tmp_path / "rival.so", NAME='"rival"'): "has defined operator",
    }
    for library, cause in causes.items():
        assert cause in job.compile("--plugin", awkward, "--plugin", library, expect=2).stderr
    job.compile("--plugin", awkward.name, cwd=awkward.parent)
