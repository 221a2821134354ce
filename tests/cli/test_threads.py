"""The CPU under OpenMP's own settings."""

import numpy as np
import pytest
from onnx import helper

from harness import load_outputs, save_model, save_samples


@pytest.mark.parametrize(
    "env", [{"OMP_THREAD_LIMIT": "1"}, {"OMP_DYNAMIC": "true"}, {"OMP_MAX_ACTIVE_LEVELS": "0"}], ids=str
)
def test_results_are_whole_when_openmp_would_grant_fewer_threads(ridgeline, tmp_path, env):
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal((8, 96, 96), np.float32) for name in "ab"}
    save_model(tmp_path / "m.onnx", [helper.make_node("MatMul", ["a", "b"], ["y"])], inputs, ["y"], {}, 17)
    engine, data = tmp_path / "engine", save_samples(tmp_path / "data", [inputs])
    ridgeline("build", tmp_path / "m.onnx", "-o", engine, "--device", "cpu", "--threads", 7)
    ridgeline("run", engine, "--threads", 7, "--data", data, "--out", tmp_path / "out", env=env)
    np.testing.assert_allclose(load_outputs(tmp_path / "out")[0], inputs["a"] @ inputs["b"], atol=1e-4)
