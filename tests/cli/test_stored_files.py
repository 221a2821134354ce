"""Files that the first release wrote must open for ever. Never write tests/fixtures/*/v1 again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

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
    knobs = ridgeline("inspect", tmp_path / "engine", "--json").json["knobs"]
    assert knobs["memory_reuse"] == "recent"
    assert knobs["merge_branches"] == knobs["reorder_projections"] == "off"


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


BLOCKS = FIXTURES / "plan/v1/blocks.onnx"


def loss_on_blocks(ridgeline, engine, folder, batch=2):
    inputs = {"x": np.random.default_rng(0).normal(size=(batch, 8, 6, 6)).astype(np.float32)}
    result = ridgeline(
        "run", engine, "--data", save_samples(folder / "data", [inputs]), "--out", folder / "out"
    )
    assert "does not list" not in result.stderr
    wanted = reference_outputs(FIXTURES / "plan/v1/blocks_open.onnx", inputs)[0]
    return rel_l2(load_outputs(folder / "out")[0], wanted)


def layers_of(ridgeline, file):
    return [
        (one["name"], one["op"], one["precision"])
        for one in ridgeline("inspect", file, "--json").json["layers"]
    ]


@pytest.mark.parametrize(
    ("name", "kind", "within"),
    [
        ("blocks", "cpu", 1e-5),
        ("blocks_int8", "cpu", 0.05),
        ("gpu_fp16", "cuda", 3e-3),
        ("gpu_int8", "cuda", 0.05),
    ],
)
def test_every_activation_and_fused_block_of_v1(ridgeline, device, tmp_path, name, kind, within):
    engine, plan = FIXTURES / f"engine/v1/{name}.engine", FIXTURES / f"plan/v1/{name}.json"
    assert sorted(layers_of(ridgeline, engine)) == sorted(layers_of(ridgeline, plan))
    if device != kind:
        return
    if name == "blocks_int8" and ridgeline("doctor", "--json").json["devices"][0].get("weight_bits") == 7:
        refusal = ridgeline("bench", engine, expect=2).stderr
        assert "has int8 weights for a processor with VNNI" in refusal
        return
    assert loss_on_blocks(ridgeline, engine, tmp_path) < within
    ridgeline("build", BLOCKS, "--plan", plan, "-o", tmp_path / "engine")
    assert sorted(layers_of(ridgeline, tmp_path / "engine")) == sorted(layers_of(ridgeline, plan))
    assert loss_on_blocks(ridgeline, tmp_path / "engine", tmp_path) < within


@pytest.mark.parametrize("batch", [1, 2, 4])
def test_engine_v1_for_a_range_of_shapes(ridgeline, tmp_path, batch):
    assert loss_on_blocks(ridgeline, FIXTURES / "engine/v1/range.engine", tmp_path, batch) < 1e-5


def test_gpu_study_v1_gives_its_layers_on_any_machine(ridgeline, tmp_path):
    study = shutil.copy(FIXTURES / "study/v1/gpu.study", tmp_path)
    assert len(ridgeline("inspect", study, "--json").json["trials"]) == 2
    ridgeline("report", study, "--model", BLOCKS, "-o", tmp_path / "report.html")
    # Only a lowering that is the plan's own can say which ONNX nodes a layer stands for.
    assert "globalaveragepool5" in (tmp_path / "report.html").read_text()
