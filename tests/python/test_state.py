"""A sequence's state, against ONNX Runtime given each output back as an input."""

import functools

import numpy as np
import pytest

import ridgeline as rl
from harness import reference_outputs, rel_l2
from small_models import conv_net
from state_models import write_model

CACHES = ["concat", "attention", "multi_head", "folded", "group_query", "scatter", "merged"]
CAPACITY = 12
TOLERANCES = {"fp32": 1e-5, "fp16": 1e-2}


class Decoder:
    """Steps a state and the reference side by side."""

    def __init__(self, kind, model, state, tolerance, batch=2):
        self.kind, self.model, self.state, self.tolerance = kind, model, state, tolerance
        self.random = np.random.default_rng(1)
        self.start_over(batch)

    def start_over(self, batch):
        self.batch, self.length = batch, 0
        shape = (1, batch, 8) if self.kind == "lstm" else (batch, 2, CAPACITY * (self.kind == "scatter"), 16)
        self.past = {tensor.input: np.zeros(shape, np.float32) for tensor in self.state.tensors}

    def inputs(self, new):
        shape = (new, self.batch, 32) if self.kind == "lstm" else (self.batch, new, 32)
        every = {
            "x": self.random.standard_normal(shape, np.float32),
            "encoded": self.random.standard_normal((self.batch, 10 * self.batch, 32), np.float32),
            "last": np.full(self.batch, self.length + new - 1, np.int32),
            "total_length": np.array(self.length + new, np.int32),
            "start": np.full(self.batch, self.length),
        }
        return {port.name: every[port.name] for port in self.state.inputs}

    def step(self, new):
        inputs = self.inputs(new)
        flag = {"use_cache_branch": np.array([self.length > 0])} if self.kind == "merged" else {}
        wanted, *presents = reference_outputs(self.model, inputs | self.past | flag)
        assert rel_l2(self.state(**inputs), wanted) <= self.tolerance
        self.past |= {name: now for name, now in zip(self.past, presents, strict=True) if now.size}
        self.length += new
        for name, past in self.past.items():
            assert rel_l2(self.state[name], past) <= self.tolerance


@pytest.fixture(scope="module")
def built(tmp_path_factory, device):
    @functools.cache
    def build(kind, precision="fp32"):
        model = write_model(tmp_path_factory.mktemp(kind) / "model.onnx", kind)
        route = {"route": "-precision=fp16"} if precision == "fp16" else {"precision": precision}
        return model, rl.build(model, device=device, **route)

    return build


@pytest.fixture
def decoder(built):
    def make(kind, precision="fp32", capacity=CAPACITY):
        model, engine = built(kind, precision)
        return Decoder(kind, model, engine.state(capacity), TOLERANCES[precision])

    return make


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("kind", CACHES)
def test_no_step_copies_a_cache(decoder, device, kind, precision):
    if (device, precision) == ("cpu", "fp16"):
        pytest.skip("a CPU does not compute in FP16")
    run = decoder(kind, precision)
    assert [tensor.in_place for tensor in run.state.tensors] == [True] * (3 if kind == "merged" else 2)
    for batch in (2, 1, 1):
        run.state.reset()
        run.start_over(batch)
        for new in (4, 1, 1, 1):
            run.step(new)
        assert run.state.length == (0 if kind == "scatter" else 7)
    assert run.state.copied_bytes == 0


@pytest.mark.parametrize("kind", ["concat", "folded"])
def test_a_cache_is_held_as_narrow_as_it_is_read(built, device, kind):
    if device == "cpu":
        pytest.skip("a CPU does not compute in FP16")
    state = built(kind, "fp16")[1].state(CAPACITY)
    finer = np.full((1, 2, 3, 16), 1 + 2**-20, np.float32)
    for tensor in state.tensors:
        state[tensor.input] = finer
        assert (state[tensor.input] == 1).all()


@pytest.mark.parametrize("kind", ["lstm", "normalised"])
def test_other_state_is_written_anew(decoder, kind):
    run = decoder(kind)
    assert not run.state.tensors[0].in_place
    for new in (3, 1, 2):
        run.step(new)
    assert run.state.copied_bytes > 0


@pytest.mark.parametrize("kind", [*CACHES, "lstm"])
def test_a_batch_is_reordered_and_resized(decoder, kind):
    run = decoder(kind)
    run.step(3)
    for indices in ([1, 0], [1, 1, 0], [2]):
        run.state.reorder(indices)
        run.past = {name: past.take(indices, axis=int(kind == "lstm")) for name, past in run.past.items()}
        run.batch = len(indices)
        run.step(1)
    with pytest.raises(rl.InputError, match="the index 1 is out of range"):
        run.state.reorder([1])
    run.step(1)


@pytest.mark.parametrize("kind", ["concat", "merged"])
def test_a_cache_without_a_capacity_doubles(decoder, kind):
    run = decoder(kind, capacity=None)
    for new in (255, 1, 1, 1, 200):
        run.step(new)
    assert run.state.copied_bytes == 2 * run.past["past_k"][:, :, :256].nbytes


@pytest.mark.parametrize("kind", ["concat", "group_query", "merged", "normalised"])
def test_a_step_past_the_capacity_leaves_the_state_usable(decoder, kind):
    run = decoder(kind)
    run.step(CAPACITY - 1)
    with pytest.raises(rl.InputError, match=r"dimension 2 of input 'past_.' would grow to 13, .* is 12"):
        run.state(**run.inputs(2))
    with pytest.raises(rl.InputError, match="input 'x'"):
        run.state(**run.inputs(1) | {"x": np.zeros((2, 1, 31), np.float32)})
    run.step(1)


def test_a_state_is_copied_to_another_and_the_two_part(decoder):
    first, second = decoder("concat"), decoder("concat", capacity=None)
    first.step(5)
    for name in first.past:
        second.state[name] = first.state[name]
    second.past, second.length = dict(first.past), 5
    for run in (second, first, second):
        run.step(2)
    with pytest.raises(rl.InputError, match="input 'past_k' has shape"):
        first.state["past_k"] = np.zeros((2, 3, 1, 16), np.float32)


def test_a_fixed_engine_scatters_in_place(tmp_path, device):
    model = write_model(tmp_path / "model.onnx", "scatter")
    shapes = {"x": (2, 1, 32), "past_k": (2, 2, CAPACITY, 16)}
    state = rl.build(model, device=device, precision="fp32", shapes=shapes).state()
    run = Decoder("scatter", model, state, TOLERANCES["fp32"])
    for _ in range(4):
        run.step(1)
    assert state.copied_bytes == 0


def test_pairs_may_be_given(built, tmp_path, device):
    engine = built("lstm")[1]
    assert [port.name for port in engine.state(pairs={"c0": "hn"}).inputs] == ["x", "h0"]
    with pytest.raises(rl.InputError, match="output 'y' cannot follow input 'h0'"):
        engine.state(pairs={"h0": "y"})
    with pytest.raises(rl.InputError, match="no input 'h'"):
        engine.state(pairs={"h": "hn"})
    with pytest.raises(rl.InputError, match="Give the state its pairs"):
        rl.build(conv_net(tmp_path).model, device=device).state()
