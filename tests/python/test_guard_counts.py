"""The range guard, as a program that calls an engine meets it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from onnx import helper

import ridgeline as rl
from harness import open_sizes, reference_outputs, rel_l2, save_model

TOLERANCE = 0.03


def draw(*shape, seed=0, size=1.0):
    return (size * np.random.default_rng(seed).normal(size=shape)).astype(np.float32)


def test_threads_share_the_wide_path_and_the_counts(device, tmp_path):
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)]
    model = save_model(tmp_path / "m.onnx", nodes, {"x": draw(2, 8, 12, 12)}, ["y"], {"w": draw(8, 8, 3, 3)})
    open_sizes(model, lambda axis: axis != 1)
    engine = rl.build(
        model, data=[draw(2, 8, 12, 12, seed=k) for k in range(8)], precision="int8", device=device
    )
    assert engine.guard_counts == (0, 0)

    def loss_of(k):
        x = draw(1 + k % 2, 8, 9 + k % 5, 12, seed=k, size=(1, 10, 0.1)[k % 3])
        wanted = reference_outputs(model, {"x": x})[0]
        # Every fourth call writes over its input.
        return rel_l2(engine.run(x, out=None if k % 4 else x)["y"], wanted)

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(loss_of, range(24))) < TOLERANCE
    assert engine.guard_counts == rl.GuardCounts(calls=24, wide_calls=16)
    plain = rl.build(model, data=[draw(2, 8, 12, 12)], precision="int8", device=device, no_guard=True)
    plain(draw(2, 8, 12, 12, size=10))
    assert plain.guard_counts == (0, 0)


def test_a_state_is_guarded_and_still_grows_in_place(device, tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["new"]),
        helper.make_node("Concat", ["past", "new"], ["present"], axis=2),
        helper.make_node("ReduceSum", ["present", "axes"], ["y"]),
    ]
    samples = [{"x": draw(1, 8, 4, 16, seed=k), "past": draw(1, 8, 4, 16)} for k in range(8)]
    weights = {"w": draw(8, 8, 1, 1), "axes": np.array([2])}
    model = save_model(tmp_path / "m.onnx", nodes, samples[0], ["y", "present"], weights)
    open_sizes(model, lambda axis: axis == 2)
    engine = rl.build(model, data=samples, precision="int8", device=device)
    state, past = engine.state(), draw(1, 8, 0, 16)
    assert state.tensors[0].in_place
    for k, (length, size) in enumerate([(4, 0.1), (4, 1), (300, 0.1), (4, 10), (4, 1)]):
        x = draw(1, 8, length, 16, seed=k, size=size)
        wanted, past = reference_outputs(model, {"x": x, "past": past})
        assert rel_l2(state(x), wanted) < TOLERANCE
    assert engine.guard_counts == (5, 3)
