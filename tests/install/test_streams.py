"""An engine among a caller's CUDA streams. A stream is held up, so that a missing wait loses the race."""

import ctypes
import gc
import threading

import numpy as np
import pytest
import torch
from onnx import helper

import ridgeline as rl
from harness import save_model
from small_models import token_net
from state_models import write_model

# About 50 ms, in a GPU's cycles.
DELAY = 100_000_000
SHAPE = (256, 256)


@pytest.fixture(scope="module")
def gpu(device):
    if device != "cuda":
        pytest.skip("only a GPU has streams")
    return device


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It gives 2x, through two layers and so through the arena."""
    nodes = [helper.make_node("MatMul", ["x", "eye"], ["a"]), helper.make_node("MatMul", ["a", "two"], ["y"])]
    weights = {"eye": np.eye(256, dtype=np.float32), "two": 2 * np.eye(256, dtype=np.float32)}
    return save_model(tmp_path_factory.mktemp("net") / "m.onnx", nodes, {"x": weights["eye"]}, ["y"], weights)


@pytest.fixture
def double(gpu, model):
    """It is warm, so that no call waits for the host by chance."""
    engine = rl.build(model, device=gpu, quiet=True)
    for _ in range(4):
        engine(full(0))
    torch.cuda.synchronize()
    return engine


def full(value):
    return torch.full(SHAPE, float(value), device="cuda")


def is_all(tensor, value):
    torch.cuda.synchronize()
    return bool((tensor == value).all())


def held_up():
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        [full(0) for _ in range(8)]  # its allocator will not have to wait for new memory
        torch.cuda._sleep(DELAY)
    return stream


def driver(name, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments) == 0


def test_a_given_stream_waits_for_the_current_one(double):
    x, side = full(0), torch.cuda.Stream()
    double.run(x, stream=side)
    torch.cuda.synchronize()
    torch.cuda._sleep(DELAY)
    x.fill_(3)
    assert is_all(double.run(x, stream=side)["y"], 6)


@pytest.mark.parametrize("strided", [False, True])
def test_an_input_may_be_dropped_while_a_given_stream_has_yet_to_read_it(double, strided):
    full(0).t().contiguous()  # loading this kernel would wait for the stream
    side = held_up()
    y = double.run(full(3).t() if strided else full(3), stream=side)["y"]
    others = [full(-1) for _ in range(4)]
    assert is_all(y, 6) and is_all(others[0], -1)


def test_an_output_follows_pytorchs_rule_for_a_side_stream(double):
    x, other = full(3), full(5)
    y = double(x)
    side = held_up()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        copy = y.clone()
    y.record_stream(side)
    del y
    for _ in range(3):
        double(other)
    assert is_all(copy, 6)


def test_a_call_does_not_wait_and_two_streams_do_not_share_the_arena(double):
    first, second = full(1), full(2)
    side = held_up()
    with torch.cuda.stream(side):
        a = double(first)
    b = double(second)
    assert not side.query()
    assert is_all(a, 2) and is_all(b, 4)


def test_a_stream_may_be_destroyed_after_its_call(double):
    x, y = full(3), full(0)
    for _ in range(3):
        handle = ctypes.c_void_p()
        driver("cuStreamCreate", ctypes.byref(handle), 1)
        double.run(x, out=[y], stream=handle.value)
        driver("cuStreamDestroy_v2", handle)
        assert is_all(double(x), 6) and is_all(y, 6)


def test_the_callers_current_context_is_left_as_it_was(gpu, model):
    """With one GPU, a thread that has no context stands in for one that is on another GPU."""
    seen = []

    def look():
        context = ctypes.c_void_p(1)
        driver("cuCtxGetCurrent", ctypes.byref(context))
        seen.append(context.value)

    def use():
        engine = rl.build(model, device=gpu, quiet=True)
        look()
        engine(np.ones(SHAPE, np.float32))
        look()
        del engine
        look()

    thread = threading.Thread(target=use)
    thread.start()
    thread.join()
    assert seen == [None] * 3


@pytest.mark.parametrize("warm", [False, True])
def test_calls_are_captured_in_the_callers_graph_which_outlives_the_engine(gpu, model, warm):
    engine, x, graph = rl.build(model, device=gpu, quiet=True), full(1), torch.cuda.CUDAGraph()
    for _ in range(3 * warm):
        engine(x)
    with torch.cuda.graph(graph):
        y = engine(engine(x + 1))
    assert is_all(engine(x), 2)
    del engine
    gc.collect()
    for value in (3, 4):
        x.fill_(value)
        graph.replay()
        assert is_all(y, 4 * (value + 1))


def test_a_bad_index_is_reported_by_wait_or_by_the_next_call(gpu, tmp_path):
    engine = rl.build(token_net(tmp_path), device=gpu, max_shapes={"ids": (1, 8)}, quiet=True)
    good, bad = torch.tensor([[1, 2]], device=gpu), torch.tensor([[1, 99, 3]], device=gpu)
    wanted = engine(good)
    assert engine(bad).isnan().any()
    with pytest.raises(rl.InputError, match="earlier run, node 'lookup'"):
        engine(good)
    engine(bad)
    with pytest.raises(rl.InputError, match="lookup"):
        engine.wait()
    assert torch.equal(engine(good), wanted)
    engine.wait()


def test_cupy_allocates_the_outputs_and_orders_a_given_stream(double):
    cupy = pytest.importorskip("cupy")
    side, slow = cupy.cuda.Stream(non_blocking=True), held_up()
    with cupy.cuda.ExternalStream(slow.cuda_stream):
        x = cupy.full(SHAPE, 3, "float32")
        used = cupy.get_default_memory_pool().used_bytes()
        y = double.run(x.T, stream=side)["y"]
    assert cupy.get_default_memory_pool().used_bytes() > used
    side.synchronize()
    assert (y == 6).all()


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_state_waits_for_its_inputs_stream(gpu, library, tmp_path):
    adopt = pytest.importorskip(library).from_dlpack
    engine = rl.build(write_model(tmp_path / "model.onnx", "concat"), device=gpu, quiet=True)
    ours, on_host = engine.state(), engine.state()
    for new in (3, 1, 1):
        x = torch.randn(2, new, 32, device=gpu)
        wanted, slow = on_host(x.cpu().numpy()), held_up()
        with torch.cuda.stream(slow):
            late = torch.zeros_like(x).add_(x)
            y = ours(adopt(late))
        assert type(y) is type(adopt(x))
        np.testing.assert_array_equal(torch.from_dlpack(y).cpu(), wanted)


def test_jax_waits_for_an_output(double, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.full(SHAPE, 3.0)
    assert float(double(x + 1).sum()) == 8 * x.size
    y = double.run(x, stream=held_up())["y"]
    assert float(y.sum()) == 6 * x.size
