"""torch.compile on changing shapes, and its cache."""

import copy
import os
import subprocess
import sys
import warnings

import pytest
import torch
from test_torch import QUICK, Scorer, assert_near, cache, inputs  # noqa: F401
from torch import nn
from transformers import BertConfig, BertModel

import ridgeline as rl
from ridgeline import _cache, torch_backend
from tools.shell import BUILD, ROOT

pytestmark = pytest.mark.filterwarnings("error:Ridgeline")


@pytest.fixture
def jobs(monkeypatch):
    """What fills the cache: "search", "route" for a check of one known route, or "refit"."""
    made, run_job = [], _cache.run_job

    def note(job, *arguments, **named):
        if job != "inspect":
            is_search = arguments[2].get("routes") == QUICK["routes"]
            made.append(job if job != "tune" else "search" if is_search else "route")
        return run_job(job, *arguments, **named)

    monkeypatch.setattr(_cache, "run_job", note)
    return made


def test_an_encoder_meets_50_shapes_with_one_tune_and_a_new_process_with_none(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    BertModel(BertConfig(vocab_size=100, **sizes)).save_pretrained(tmp_path / "encoder")
    command = [sys.executable, ROOT / "examples/compile_encoder.py", tmp_path / "encoder", "3"]
    env, stamps = {**os.environ, "PYTHONPATH": str(BUILD / "package")}, []
    for _ in range(2):
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and "UserWarning: Ridgeline" not in done.stderr, done.stderr
        assert 0 < float(done.stdout.split()[-1]) <= 0.01
        [engine] = tmp_path.glob("ridgeline/torch/*/model.engine")
        stamps.append(engine.stat().st_mtime_ns)
    assert stamps[0] == stamps[1]
    assert {path.name for path in engine.parent.iterdir()} == {"model.engine", "route", "finished", "lock"}


def test_one_search_serves_a_modules_graphs_and_new_weights_are_refitted(device, jobs):
    model = Scorer().eval().to(device)
    compiled = torch.compile(model, backend="ridgeline", options=QUICK)
    with torch.no_grad():
        for rows in (4, 6, 9, 30, 2):
            given = inputs(device, rows)
            assert_near(compiled(*given), model(*given))
        assert jobs == ["search", "route"]
        model.layers[3].weight.mul_(2)
        for rows in (7, 3):
            given = inputs(device, rows)
            assert_near(compiled(*given), model(*given))
    assert jobs == ["search", "route", "refit"]


def test_views_sizes_and_numbers_follow_each_call(jobs):
    def function(x, count, scale):
        y = x * scale + count
        return y, y[1:, :2], x[1], (x + 1).t(), x.shape[0] * 2

    compiled = torch.compile(function, backend="ridgeline", dynamic=True, options=QUICK)
    for shape, count, scale in (((5, 4), 70, 0.5), ((3, 9), 70, 0.5), ((8, 6), 71, 0.5), ((6, 3), 70, 1.5)):
        ours = torch.randn(shape)
        theirs = ours.clone()
        got, want = compiled(ours, count, scale), function(theirs, count, scale)
        assert [y.stride() for y in got[:4]] == [y.stride() for y in want[:4]]
        for results in (got, want):
            results[1].zero_()
            results[2].fill_(7)
        assert_near((got, ours), (want, theirs))
    assert len(jobs) == 3


def test_a_graph_that_exports_for_one_shape_only_gets_an_engine_for_each(monkeypatch, jobs):
    monkeypatch.setattr(torch.export.Dim, "AUTO", torch.export.Dim.STATIC)
    compiled = torch.compile(torch.sin, backend="ridgeline", dynamic=True, options=QUICK)
    with pytest.warns(UserWarning, match="an engine for each shape"):
        for x in map(torch.randn, (3, 5, 5)):
            assert_near(compiled(x), x.sin())
    assert len(jobs) == 2


@pytest.mark.parametrize("samples", [1, 2])
def test_an_engine_gets_only_the_sizes_that_its_export_is_right_for(jobs, samples):
    def function(x):
        return nn.functional.adaptive_avg_pool2d(x, 3).sum((2, 3), keepdim=True).sin() * x

    compiled = torch.compile(
        function, backend="ridgeline", dynamic=True, options={**QUICK, "samples": samples}
    )
    for batch, height, width in ((2, 12, 9), (2, 24, 18), (5, 24, 18), (4, 24, 18), (7, 12, 9)):
        x = torch.randn(batch, 8, height, width)
        assert_near(compiled(x), function(x))
    assert jobs.count("search") == 2


def test_chunks_of_an_open_size():
    warnings.filterwarnings(
        "ignore", "Ridgeline needs an engine for each shape"
    )  # Some exporters fail on it.
    compiled = torch.compile(lambda x: x.sin().chunk(3), backend="ridgeline", dynamic=True, options=QUICK)
    for x in map(torch.randn, (9, 11)):
        assert_near(compiled(x), x.sin().chunk(3))


def test_a_counter_costs_few_engines(jobs):
    compiled = torch.compile(lambda x, step: x * step, backend="ridgeline", dynamic=True, options=QUICK)
    x = torch.randn(5)
    with pytest.warns(UserWarning, match="a number keeps changing"):
        for step in range(10, 20):
            assert_near(compiled(x, step), x * step)
    assert len(jobs) == torch_backend.MOST_NUMBER_SETS


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("state", torch.zeros(4))

    def forward(self, x):
        self.state = (self.layer(x) + self.state).tanh()
        return self.state * 2


def test_a_state_in_a_buffer_costs_few_engines(jobs):
    ours = Cell().eval()
    theirs, compiled = copy.deepcopy(ours), torch.compile(ours, backend="ridgeline", options=QUICK)
    with torch.no_grad(), pytest.warns(UserWarning, match="buffers keep changing"):
        for x in torch.randn(20, 4):
            assert_near(compiled(x), theirs(x))
    assert len(jobs) <= torch_backend.MOST_CHANGES + 3


def test_blocks_that_share_a_graph_each_keep_their_engine(monkeypatch):
    monkeypatch.setattr(torch_backend, "MOST_VARIANTS", 1)
    monkeypatch.setattr(torch_backend, "MOST_CHANGES", 1)
    exports, export = [], torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", lambda *a, **k: exports.append(1) or export(*a, **k))
    model, x = nn.Sequential(*(Scorer() for _ in range(3))).eval(), inputs("cpu")
    with torch.no_grad():
        wanted = [block(*x) for block in model]
        for block in model:
            block.compile(backend="ridgeline", options=QUICK)
        for _ in range(2):
            assert_near([block(*x) for block in model], wanted)
            assert len(exports) == 3


@pytest.mark.parametrize("name", ["model.engine", "model.study"])
def test_a_damaged_entry_of_the_cache_is_replaced(name):
    module, data = nn.Linear(8, 8).eval(), [torch.randn(2, 8)]
    rl.tune(module, data=data, **QUICK).path.with_name(name).write_bytes(b"RIDGE")
    with pytest.warns(UserWarning, match="damaged"):
        rl.tune(module, data=data, **QUICK)
    assert_near(rl.tune(module, data=data, **QUICK)(*data), module(*data))


def test_a_cache_that_cannot_be_made_is_passed_over(cache):  # noqa: F811
    cache.parent.mkdir()
    cache.touch()
    x = torch.randn(3)
    with pytest.warns(UserWarning, match="passes over its cache"):
        assert_near(torch.compile(torch.sin, backend="ridgeline", options=QUICK)(x), x.sin())


def test_the_cache_drops_what_was_used_longest_ago(monkeypatch):
    modules, data = [nn.Linear(64, 64).eval() for _ in range(3)], [torch.randn(2, 64)]
    first, second = (rl.tune(module, data=data, **QUICK) for module in modules[:2])
    size = sum(file.stat().st_size for file in first.path.parent.iterdir())
    monkeypatch.setenv("RIDGELINE_TORCH_CACHE_GIB", str(2.5 * size / 2**30))
    rl.tune(modules[0], data=data, **QUICK)
    third = rl.tune(modules[2], data=data, **QUICK)
    assert [engine.path.exists() for engine in (first, second, third)] == [True, False, True]
    assert_near(second(data[0]), modules[1](data[0]))
    monkeypatch.setenv("RIDGELINE_TORCH_CACHE_GIB", "much")
    with pytest.raises(rl.InputError, match="RIDGELINE_TORCH_CACHE_GIB"):
        rl.tune(modules[0], data=data, **QUICK)
