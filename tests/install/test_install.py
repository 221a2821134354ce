"""Installs Ridgeline as users do, outside the checkout, and runs the examples on it."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from harness import load_outputs, reference_outputs, rel_l2
from plugin_libraries import snake_model
from test_tune import random_inputs, write_model
from tools.shell import DEPS, ROOT


def call(*command, cwd=None, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture
def job(tmp_path):
    """A folder with model.onnx and data/."""
    write_model(tmp_path / "model.onnx")
    (tmp_path / "data").mkdir()
    for k, sample in enumerate(random_inputs()):
        np.savez(tmp_path / f"data/sample_{k}.npz", **sample)
    return tmp_path


def wheel(folder):
    call(sys.executable, ROOT / "dev", "wheel", "--out", folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a repository that holds the working tree as it is."""
    for name in call("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--message=test"]):
        call("git", *identity, *command, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_pip_gives_the_command_and_the_package(source, job):
    call(sys.executable, "-m", "venv", job / "my env")
    programs = job / "my env/bin"
    call(programs / "python", "-m", "pip", "install", source(job / "source"))
    shutil.rmtree(job / "source")

    bare = {"cwd": job, "env": {"HOME": str(job)}}
    doctor = json.loads(call(programs / "ridgeline", "doctor", "--json", **bare))
    assert doctor["installation"].startswith(str(job))
    assert f"Version: {doctor['version']}" in call(programs / "python", "-m", "pip", "show", "ridgeline")
    flags = ["--data", "data", "--tolerance", 0.01, "--budget", 2]
    call(programs / "ridgeline", "tune", "model.onnx", "-o", "engine", *flags, **bare)
    call(programs / "ridgeline", "run", "engine", "--data", "data", "--out", "out", **bare)
    wanted = reference_outputs(job / "model.onnx", random_inputs()[0])
    assert max(map(rel_l2, load_outputs(job / "out"), wanted)) <= 0.01

    assert "y: (64, 48)" in call(
        programs / "python", ROOT / "examples/tune.py", "model.onnx", "data", 2, **bare
    )
    assert (job / "report.html").stat().st_size > 0


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed tree that has been moved."""
    folder = tmp_path_factory.mktemp("tree")
    call(sys.executable, ROOT / "dev", "bundle", "--out", folder / "made")
    return (folder / "made").rename(folder / "installed")


def build_examples(name, prefix, folder):
    language, compiler = ("CXX", "g++") if name == "cpp" else ("C", "gcc")
    tools = DEPS / "toolchain/bin"
    settings = [
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_{language}_COMPILER={shutil.which(compiler) or next(tools.glob(f'*-{compiler}'))}",
        f"-DCMAKE_{language}_FLAGS=-Wall -Wpedantic -Werror",
    ]
    settings += ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={tools / 'ninja'}"]
    call(tools / "cmake", "-S", ROOT / "examples" / name, "-B", folder, *settings)
    call(tools / "cmake", "--build", folder)


def assert_answers(printed, job, fills):
    answers = [float(line.split()[1]) for line in printed.splitlines() if line.startswith("answer:")]
    inputs = [{"x": np.full((64, 32), fill, np.float32)} for fill in fills]
    wanted = [reference_outputs(job / "model.onnx", x)[0].flat[0] for x in inputs]
    np.testing.assert_allclose(answers, wanted, atol=0.05)


def test_the_cpp_example_builds_against_an_installed_tree(prefix, job):
    build_examples("cpp", prefix, job / "build")
    printed = call(job / "build/serve", "model.onnx", "data", 2, cwd=job, env={"HOME": str(job)})
    assert_answers(printed, job, [0, 0.25, 0.5, 1])


def test_c_builds_from_bytes_cancels_a_tune_and_runs_on_the_runtime_alone(prefix, job):
    tree, bare = shutil.copytree(prefix, job / "tree"), {"cwd": job, "env": {"HOME": str(job)}}
    build_examples("c", tree, job / "build")
    printed = call(job / "build/compile", "model.onnx", "data", **bare)
    assert_answers(printed, job, [0.25, 1])
    assert (printed.count("trial:"), printed.count("cancelled:")) == (2, 1)

    shutil.rmtree(tree / "bin")
    ours = ["compiler", "flexible", "builder", "passes", "onnx", "data", "measure", "tuner", "report"]
    for name in ["libridgeline.so", "libprotobuf*", "libonnx*", *(f"libridgeline_{one}.so" for one in ours)]:
        files = list((tree / "lib").glob(name))
        assert files, name
        for file in files:
            file.unlink()
    assert_answers(call(job / "build/run", "tuned.engine", **bare), job, [0.5])


def test_the_plugin_example_builds_against_an_installed_tree(prefix, job):
    build_examples("plugin", prefix, job / "build")
    model = snake_model(job / "snake.onnx", np.ones((1, 4, 8), np.float32))
    flags = ["-o", "snake.engine", "--device", "cpu", "--plugin", "build/libexample.so"]
    call(prefix / "bin/ridgeline", "build", model, *flags, cwd=job, env={"HOME": str(job)})
    assert "plugin.example" in call(prefix / "bin/ridgeline", "inspect", "snake.engine", cwd=job)


def test_the_pytorch_example_runs(tmp_path):
    env = {**os.environ, "PYTHONPATH": str(ROOT / "build/package"), "XDG_CACHE_HOME": str(tmp_path)}
    printed = call(sys.executable, ROOT / "examples/compile_module.py", 2, cwd=tmp_path, env=env)
    assert float(printed.split("error:")[1]) <= 0.01
    assert list(tmp_path.glob("ridgeline/torch/*/model.engine"))


@pytest.mark.parametrize(
    "order", ["ridgeline, torch, onnx, onnxruntime", "onnxruntime, torch, onnx, ridgeline"]
)
def test_it_shares_a_process_with_pytorch(order):
    code = f"""if True:
        import {order}
        torch.set_num_threads(2)
        x, w = torch.randn(2, 16, 20, 20), torch.randn(32, 16, 3, 3)
        for _ in range(2):
            ours = ridgeline.ops.run(ridgeline.ops.Convolution(x.shape, w.shape), x, w, threads=1)
            torch.testing.assert_close(ours, torch.conv2d(x, w), atol=1e-3, rtol=0)
        assert torch.get_num_threads() == 2
    """
    call(sys.executable, "-c", code, env={**os.environ, "PYTHONPATH": str(ROOT / "build/package")})
