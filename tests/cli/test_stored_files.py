"""Files that the first release wrote must open for ever. Never write tests/fixtures/*/v1 again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from harness import load_outputs, reference_outputs, rel_l2, save_samples

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
MODEL = FIXTURES / "plan/v1/model.onnx"


def assert_computes_the_model(ridgeline, engine, folder, within=1e-5):
    inputs = {"x": np.random.default_rng(0).normal(size=(2, 3, 6, 6)).astype(np.float32)}
    ridgeline("run", engine, "--data", save_samples(folder / "data", [inputs]), "--out", folder / "out")
    assert rel_l2(load_outputs(folder / "out")[0], reference_outputs(MODEL, inputs)[0]) < within


def test_engine_v1(ridgeline, tmp_path):
    assert_computes_the_model(ridgeline, FIXTURES / "engine/v1/small.engine", tmp_path)


def test_plan_v1(ridgeline, tmp_path):
    ridgeline("build", MODEL, "--plan", FIXTURES / "plan/v1/plan.json", "-o", tmp_path / "engine")
    assert_computes_the_model(ridgeline, tmp_path / "engine", tmp_path)
    assert ridgeline("inspect", tmp_path / "engine", "--json").json["knobs"]["memory_reuse"] == "recent"


def test_timing_cache_v1_keeps_its_rows_and_gains_new_ones(ridgeline, tmp_path):
    cache = shutil.copy(FIXTURES / "timing_cache/v1/timings.db", tmp_path)

    def rows():
        with closing(sqlite3.connect(cache)) as database:
            return set(database.execute("SELECT * FROM timings"))

    old = rows()
    result = ridgeline("tactics", MODEL, "--device", "cpu", "--measure", "--timing-cache", cache)
    assert "unverified" in result.stderr
    assert old and old < rows()


def test_int8_engine_and_plan_v1(ridgeline, tmp_path):
    ridgeline("build", MODEL, "--plan", FIXTURES / "plan/v1/int8.json", "-o", tmp_path / "engine")
    for engine in (FIXTURES / "engine/v1/int8.engine", tmp_path / "engine"):
        assert_computes_the_model(ridgeline, engine, tmp_path, within=0.1)
        assert "int8" in [
            layer["precision"] for layer in ridgeline("inspect", engine, "--json").json["layers"]
        ]


def test_flexible_engine_v1(ridgeline, tmp_path):
    """It takes up to eight x, and gives those of 2x + 1 that are positive."""
    samples = [{"x": np.array(x, np.float32)} for x in ([1, -2, 3], [-1, 0, 4, 5, -6])]
    data = save_samples(tmp_path / "data", samples)
    ridgeline("run", FIXTURES / "engine/v1/flexible.engine", "--data", data, "--out", tmp_path)
    assert [load_outputs(tmp_path, f"sample_{k}")[0].tolist() for k in range(2)] == [[3, 7], [1, 9, 11]]
