"""PyTorch's tensors and modules, and the back end for torch.compile."""

import pytest
import torch
from torch import nn

import ridgeline as rl
from ridgeline import ops, torch_backend
from state_models import write_model

QUICK = {"tolerance": 1e-3, "routes": "-fuse_bias=*", "search": "full", "quiet": True}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch.manual_seed(0)
    torch.compiler.reset()
    torch_backend.routes.clear()
    return tmp_path / "ridgeline/torch"


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Linear(32, 8))

    def forward(self, x, shift):
        y = self.layers(x) + shift
        return {"scores": y.softmax(-1), "sums": y.cumsum(-1)}


def inputs(device, rows=4):
    return torch.randn(rows, 16, device=device), torch.randn(8, device=device)


def assert_near(got, want):
    torch.testing.assert_close(got, want, atol=5e-3, rtol=5e-3)


def test_a_state_takes_and_gives_tensors(device, tmp_path):
    engine = rl.build(write_model(tmp_path / "model.onnx", "concat"), device=device, quiet=True)
    ours, on_host = engine.state(), engine.state()
    for new in (3, 1, 1):
        x = torch.randn(2, 32, new, device=device).transpose(1, 2)
        y = ours(x)
        assert y.device == x.device
        assert torch.equal(y.cpu(), torch.from_numpy(on_host(x.cpu().contiguous().numpy())))


def test_a_module_is_tuned_once(device, cache):
    model, samples = Scorer().eval().to(device), [inputs(device) for _ in range(2)]
    engine = rl.tune(model, data=samples, **QUICK)
    assert [port.name for port in engine.inputs] == ["x", "shift"]
    new = inputs(device)
    assert_near(engine(*new), tuple(model(*new).values()))

    written = engine.path.stat().st_mtime_ns
    assert rl.tune(model, data=samples, **QUICK).path.stat().st_mtime_ns == written
    model.layers[0].bias.data += 1
    assert_near(rl.tune(model, data=samples, **QUICK)(*new), tuple(model(*new).values()))
    assert len(list(cache.iterdir())) == 2


def test_a_module_in_training_is_refused():
    with pytest.raises(rl.InputError, match="eval"):
        rl.tune(Scorer(), data=[inputs("cpu")], **QUICK)


def test_a_compiled_module_follows_its_shapes_and_weights(device, cache):
    model = Scorer().eval().to(device)
    compiled = torch.compile(model, backend="ridgeline", options=QUICK)
    with torch.no_grad():
        for rows in (4, 4, 6):
            given = inputs(device, rows)
            assert_near(compiled(*given), model(*given))
        model.layers[3].weight.mul_(2)
        assert_near(compiled(*given), model(*given))
    assert len(list(cache.glob("*/model.engine"))) == 3


def fused_steps(model, given):
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.1, fused=True)
    for _ in range(5):
        model(*given)["sums"].square().sum().backward()
        optimiser.step()


def moving_statistics(model, given):
    with torch.no_grad():
        model.train()(given[0] * 5 + 3, given[1])
    model.eval()


def one_element_through_data(model, _given):
    model.layers[3].bias.data[-1] += 1


def swapped_rows(model, _given):
    model.layers[3].weight.data.copy_(model.layers[3].weight.data.flip(0))


@pytest.mark.parametrize("change", [fused_steps, moving_statistics, one_element_through_data, swapped_rows])
def test_a_compiled_module_follows_changes_that_pytorch_does_not_count(device, cache, change):
    model, given = Scorer().eval().to(device), inputs(device)
    compiled = torch.compile(model, backend="ridgeline", options=QUICK)
    with torch.no_grad():
        compiled(*given)
    change(model, given)
    with torch.no_grad():
        for _ in range(2):
            assert_near(compiled(*given), model(*given))
    assert len(list(cache.glob("*/model.engine"))) == 2


def test_frozen_weights_are_not_read(cache):
    model, given = Scorer().eval(), inputs("cpu")
    compiled = torch.compile(model, backend="ridgeline", options={**QUICK, "frozen": True})
    with torch.no_grad():
        before = compiled(*given)
        one_element_through_data(model, given)
        assert_near(compiled(*given), before)


def test_a_backward_pass_fails_aloud():
    output = torch.compile(nn.Linear(4, 4).eval(), backend="ridgeline", options=QUICK)(torch.randn(2, 4))
    with pytest.raises(RuntimeError, match="inference"):
        output.sum().backward()


def test_only_the_results_that_learn_in_pytorch_require_gradients():
    layer = nn.Linear(4, 4).eval()

    def function(x):
        with torch.no_grad():
            quiet = layer(x)
        return quiet, layer(x).sin(), layer(x).detach().cos()

    results = torch.compile(function, backend="ridgeline", options=QUICK)(torch.randn(2, 4))
    assert [y.requires_grad for y in results] == [False, True, False]


def test_a_lone_token_is_a_sample(cache):
    table = nn.Embedding(9, 8).eval()
    with torch.no_grad():
        compiled = torch.compile(lambda i: table(i).sin(), backend="ridgeline", options=QUICK)
        for token in torch.tensor([[0], [3], [5]]):
            assert_near(compiled(token), table(token).sin())
    assert len(list(cache.glob("*/model.engine"))) == 1


@pytest.mark.parametrize("hidden", [False, -torch.inf])
@pytest.mark.parametrize("key_heads", [4, 2])
def test_a_query_whose_keys_are_all_masked_gets_zeros(device, hidden, key_heads):
    class Attention(nn.Module):
        def forward(self, q, k, v, mask):
            return nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=key_heads < 4)

    def sample(diagonal):
        seen = torch.ones(16, 16, dtype=torch.bool).tril(diagonal)
        mask = seen if hidden is False else torch.randn(16, 16).masked_fill(~seen, hidden)
        return [torch.randn(2, 4, 16, 32), *torch.randn(2, 2, key_heads, 16, 32), mask]

    module = Attention().eval()
    engine = rl.build(module, data=[sample(0)], device=device, quiet=True)
    given = sample(-3)
    assert_near(engine(*given), module(*given))
    assert not engine(*given)[:, :, :3].any()
    assert "attention" in [layer["op"] for layer in engine.inspect()["layers"]]


@pytest.mark.filterwarnings("ignore:Ridgeline leaves")
def test_a_causal_attention_with_a_mask_is_not_taken_for_a_plain_one():
    x, mask = torch.randn(1, 2, 6, 8), torch.randn(6, 6)
    for causal in (False, True):

        def function(x, mask, causal=causal):
            return nn.functional.scaled_dot_product_attention(x, x, x, mask, is_causal=causal)

        assert_near(torch.compile(function, backend="ridgeline", options=QUICK)(x, mask), function(x, mask))


def test_a_warm_up_on_zeros_is_no_sample_and_inference_mode_is_served(cache):
    model = nn.Linear(8, 8).eval()
    compiled = torch.compile(model, backend="ridgeline", options=QUICK)
    with torch.inference_mode():
        for x in [torch.zeros(2, 8), torch.randn(2, 8).sqrt()]:
            compiled(x)
        assert not cache.exists()
        x = torch.randn(2, 8)
        assert_near(compiled(x), model(x))
        assert len(list(cache.glob("*/model.engine"))) == 1
        inner = nn.Linear(8, 4).eval()
        made_inside = torch.compile(inner, backend="ridgeline", options=QUICK)
        assert_near(made_inside(x), inner(x))
        inner.bias += 1
        assert_near(made_inside(x), inner(x))
        assert len(list(cache.glob("*/model.engine"))) == 3


def test_results_have_the_strides_and_share_the_memory_that_pytorchs_do(cache):
    def function(x):
        y = x * 2
        return y, y[1:, :2], x[1], (x + 1).t(), (x[0] - 1).expand(2, 4)

    start = torch.randn(5, 4)
    ours, theirs = start.clone()[2:], start.clone()[2:]
    got, want = torch.compile(function, backend="ridgeline", options=QUICK)(ours), function(theirs)
    assert list(cache.glob("*/model.engine"))
    assert [y.stride() for y in got] == [y.stride() for y in want]
    for results in (got, want):
        results[1].zero_()
        results[2].fill_(7)
    assert_near((got, ours), (want, theirs))


def test_a_graph_that_misses_its_tolerance_is_left_to_pytorch():
    compiled = torch.compile(torch.sin, backend="ridgeline", options={**QUICK, "max_latency": 1e-9})
    x = torch.randn(3)
    with pytest.warns(UserWarning, match="no engine within"):
        assert torch.equal(compiled(x), x.sin())


def test_a_wrong_option_is_raised():
    with pytest.raises(rl.InputError, match="no_such"):
        torch.compile(torch.sin, backend="ridgeline", options={**QUICK, "no_such": 1})(torch.randn(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + torch.rand_like(x),
        lambda x: x.add_(1) * 2,
        lambda x: x.data.add_(1) * 2,
        lambda x: x[None].data.mul_(x.sum() / 6) * 2,
        lambda x: torch.linalg.inv(x.diag()),
        lambda x: torch.fft.rfft(x),
    ],
)
def test_what_an_engine_cannot_do_is_left_to_pytorch(function):
    ours, theirs = torch.arange(1.0, 4), torch.arange(1.0, 4)
    with pytest.warns(UserWarning, match="leaves a graph to PyTorch"):
        got = torch.compile(function, backend="ridgeline", options=QUICK)(ours)
    torch.manual_seed(0)
    assert_near((got, ours), (function(theirs), theirs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_come_back_in_their_type_and_place(device, dtype):
    a, b = (torch.randint(-3, 4, (24, 24), device=device).to(dtype) for _ in range(2))
    assert_near(ops.run(ops.MatMul(a.shape, b.shape), a.T, b.requires_grad_()), a.T @ b)


def test_a_tensor_that_cannot_pass_is_named(device):
    a = torch.ones(4, 4, device=device)
    product = ops.compile(ops.MatMul(a.shape, a.shape), device=device)
    for b in [a.to("meta"), a.to_sparse(), a.long(), a[:2]]:
        with pytest.raises(rl.InputError, match="'b'"):
            product(a, b)


def test_work_is_queued_on_the_callers_stream(device):
    if device != "cuda":
        pytest.skip("only a GPU has streams")
    a, b = torch.zeros(64, 64, device=device), torch.eye(64, device=device)
    product = ops.compile(ops.MatMul(a.shape, b.shape), device=device)
    product(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert product(a.fill_(3), b).eq(3).all()
