"""Bad input to build, run, bench, inspect and tactics: exit 2, a message with the cause, and nothing lost."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from harness import OLD_ENGINE, save_model, save_samples
from small_models import conv_net


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return conv_net(tmp_path_factory.mktemp("net"))


@pytest.fixture(scope="module")
def built(ridgeline, net):
    """A sound engine and its plan."""
    engine, plan = net.model.with_name("engine"), net.model.with_name("plan.json")
    ridgeline("build", net.model, "-o", engine, "--device", "cpu", "--data", net.data, "--save-plan", plan)
    return engine, plan


@pytest.fixture
def refused(ridgeline, tmp_path):
    """Runs a command in a folder that holds a file `engine`, and checks that it changes nothing there."""
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "engine").write_text(OLD_ENGINE)

    def run(*args, saying):
        result = ridgeline(*args, "--json", expect=2, cwd=folder)
        assert saying in result.stderr
        assert saying in result.json["error"]
        assert os.listdir(folder) == ["engine"]
        assert (folder / "engine").read_text() == OLD_ENGINE

    return run


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        (["--route=-selcet=measure"], "'select'"),
        (["--route=-select=measur"], "'measure'"),
        (["--route=-select@stme=measure"], "Did you mean 'stem'"),
        (["--route=-tactic@stem=nothing"], "These do"),
        (["--route=-select=measure", "--select", "exhaustive"], "contradicts"),
        (["--select", "best"], "exhaustive"),
        (["--precision", "fp8"], "has no fp8"),
        (["--route=-error_budget=-1"], "off, inf or an error"),
        (["--route=-fallback=fp16"], "has no fp16"),
        (["--precision", "tf32"], "has no tf32. Choose from fp32"),
        (["--route=-precision@stem=tf32"], "has no tf32"),
        (["--precision", "half"], "fp16"),
        (["--shape", "image:0:2x3x12x"], "NAME:SIZES"),
        (["--shape", "image:0:-2x3x12x12"], "NAME:SIZES"),
        (["--shape", "image:0:5x3x12x12"], "sample_0"),
        (["--shape", "imgae:0:2x3x12x12"], "image:0"),
        (["--workspace", "lots"], "not a size"),
        (["--workspace", "1e30"], "not a size"),
        (["--threads", "-1"], "--threads"),
        (["--timing-cache", "engine"], "two files"),
        (["--save-plan", "./engine"], "two files"),
        (["--save-plan", "missing/plan.json"], "missing/plan.json"),
        (["--frobnicate"], "--frobnicate"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_mistyped_flag(refused, net, flags, saying):
    refused("build", net.model, "-o", "engine", "--device", "cpu", "--data", net.data, *flags, saying=saying)


def test_a_mistyped_command_device_or_layer(refused, net):
    refused("biuld", saying="Did you mean 'build'")
    refused("build", net.model, saying="--output")
    refused("build", net.model, "-o", "engine", "--data", net.data, "--device", "gpu", saying="cuda:N")
    refused("build", net.model, "-o", "engine", "--data", net.data, "--device", "cuda:99", saying="")
    refused("tactics", net.model, "--device", "cpu", "--data", net.data, "--layer", "lfet", saying="'left'")


def test_an_output_that_must_not_be_written(refused, net, tmp_path):
    before = net.model.read_bytes()
    os.mkfifo(tmp_path / "pipe")
    for path, saying in [(net.model, "two files"), (tmp_path, "folder"), (tmp_path / "pipe", "regular file")]:
        refused("build", net.model, "-o", path, "--data", net.data, saying=saying)
    assert net.model.read_bytes() == before


def test_a_model_that_is_missing_or_damaged(refused, net, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(net.model.read_bytes()[:2000])
    for name in ("absent.onnx", "cut.onnx"):
        refused("build", tmp_path / name, "-o", "engine", saying=name)
        refused("inspect", tmp_path / name, saying=name)


def test_samples_that_do_not_fit(refused, net, built, tmp_path):
    data = save_samples(
        tmp_path / "data", [net.samples[0], {"image:0": np.zeros((2, 3, 12, 13), np.float32)}]
    )
    refused("run", built[0], "--data", data, "--out", "out", saying="sample_1")
    mistyped = save_samples(tmp_path / "mistyped", [net.samples[0], {"imgae": net.samples[1]["image:0"]}])
    refused("build", net.model, "-o", "engine", "--data", mistyped, saying="sample_1")
    refused("run", built[0], "--data", tmp_path / "absent", "--out", "out", saying="absent")
    refused("run", built[0], "--data", net.data, "--out", "engine", saying="engine")


@pytest.mark.parametrize("command", ["bench", "inspect"])
def test_a_damaged_or_newer_engine(refused, built, tmp_path, command):
    whole = built[0].read_bytes()
    middle = len(whole) // 2
    for content, saying in [
        (whole[:middle], "cut short"),
        (whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :], "checksum"),
        (whole[:16] + b"\x7f" + whole[17:], "newer Ridgeline"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        refused(command, tmp_path / "bad", saying=saying)


def test_a_file_that_is_no_engine_or_is_another_devices(refused, net, built):
    refused("bench", net.model, saying="ridgeline build")
    refused("run", built[0], "--data", net.data, "--out", "out", "--device", "cuda", saying="made for cpu")


def test_a_plan_that_does_not_fit(refused, net, built, tmp_path):
    def rebuild(*flags, saying, model=net.model, **changes):
        (tmp_path / "plan.json").write_text(json.dumps(json.loads(built[1].read_text()) | changes))
        refused("build", model, "-o", "engine", "--plan", tmp_path / "plan.json", *flags, saying=saying)

    rebuild(model=conv_net(tmp_path / "other", seed=1).model, saying="another model")
    rebuild("--device", "reference", saying="made for cpu")
    rebuild("--shape", "image:0:1x3x12x12", saying="1x3x12x12")
    rebuild("--deterministic", saying="--deterministic")
    rebuild("--select", "measure", saying="--select")
    rebuild(version=99, saying="newer Ridgeline")
    rebuild(layers=[{"name": 3}], saying="damaged")
    for size in (2.5, 1e97, 2**63):
        rebuild(constraints={"workspace": size, "deterministic": False}, saying="no integer within range")
    refused("build", net.model, "-o", "engine", "--plan", net.model, saying="not a Ridgeline plan")


def test_a_precision_that_gives_nan_writes_no_engine(refused, tmp_path):
    """In BF16, 1.001 is 1, so the difference is 0 and its quotient with itself is NaN."""
    inputs = {"x": np.full((4, 16), 1.001, np.float32), "z": np.ones((4, 16), np.float32)}
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("Sub", ["a", "z"], ["b"]),
        helper.make_node("Div", ["b", "b"], ["y"]),
    ]
    model = save_model(tmp_path / "m.onnx", nodes, inputs, ["y"], {"w": np.eye(16, dtype=np.float32)})
    flags = [
        "--device",
        "reference",
        "--precision",
        "bf16",
        "--data",
        save_samples(tmp_path / "data", [inputs]),
    ]
    refused("build", model, "-o", "engine", *flags, saying="NaN")


@pytest.mark.parametrize("command", [["build"], ["tune", "--tolerance", "1"]], ids=["build", "tune"])
def test_an_output_cannot_replace_the_models_weights(ridgeline, command, tmp_path):
    case = shutil.copytree(Path(__file__).parents[1] / "cases/external_weights", tmp_path / "case")
    before = (case / "weights.bin").read_bytes()
    result = ridgeline(*command, case / "model.onnx", "-o", case / "weights.bin", "--device", "cpu", expect=2)
    assert "would replace" in result.stderr
    assert (case / "weights.bin").read_bytes() == before
