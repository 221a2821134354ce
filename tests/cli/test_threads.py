"""How many threads the CPU takes."""

import os

import numpy as np
import pytest
from onnx import helper

from harness import load_outputs, save_model, save_samples


@pytest.fixture
def product(tmp_path):
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal((8, 96, 96), np.float32) for name in "ab"}
    nodes = [helper.make_node("MatMul", ["a", "b"], ["y"])]
    return save_model(tmp_path / "m.onnx", nodes, inputs, ["y"]), inputs


@pytest.mark.parametrize("env", [{}, {"OMP_THREAD_LIMIT": "1"}, {"OMP_WAIT_POLICY": "passive"}], ids=str)
def test_results_are_whole_with_more_threads_than_cores(ridgeline, product, tmp_path, env):
    model, inputs = product
    engine, data = tmp_path / "engine", save_samples(tmp_path / "data", [inputs])
    ridgeline("build", model, "-o", engine, "--device", "cpu", "--threads", 7)
    ridgeline("run", engine, "--threads", 7, "--data", data, "--out", tmp_path / "out", env=env)
    np.testing.assert_allclose(load_outputs(tmp_path / "out")[0], inputs["a"] @ inputs["b"], atol=1e-4)


@pytest.mark.parametrize(
    ("value", "flags", "threads"),
    [("1", [], 1), ("1,4", [], 1), ("1", ["--threads", 3], 3), ("4096", [], None)],
)
def test_omp_num_threads_is_the_default(ridgeline, product, tmp_path, value, flags, threads):
    build = ["build", product[0], "-o", tmp_path / "engine", "--device", "cpu", "--json", *flags]
    granted = ridgeline(*build, env={"OMP_NUM_THREADS": value}).json["device"]["processors"]
    assert granted == threads if threads else granted <= len(os.sched_getaffinity(0))
