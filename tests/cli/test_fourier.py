"""Long DFTs and STFTs, against NumPy's FFT."""

import numpy as np
import pytest
from onnx import helper

from harness import load_outputs, open_sizes, rel_l2, save_model, save_samples

RANDOM = np.random.default_rng(0)


def complex_of(x):
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def parts_of(z):
    return np.stack([z.real, z.imag], -1)


def outputs_of(ridgeline, device, model, samples):
    folder = model.parent
    data = save_samples(folder / "data", samples)
    built = ridgeline("build", model, "-o", folder / "engine", "--device", device, "--data", data, "--json")
    assert not built.json.get("flexible", {}).get("keeps_model")
    ridgeline("run", folder / "engine", "--data", data, "--out", folder / "out")
    return [load_outputs(folder / "out", f"sample_{k}") for k in range(len(samples))]


# Short; two steps; a prime that a matrix takes; three steps; a large prime; and a multiple of one.
@pytest.mark.parametrize("length", [12, 1024, 3 * 509, 30000, 4099, 2 * 1031])
def test_every_form_of_dft(ridgeline, device, length, tmp_path):
    shapes = {
        "real": (2, length, 1),
        "both": (2, length, 2),
        "few": (1, length // 3, 2),
        "one": (2, 1, 1),
        "half": (2, length // 2 + 1, 2),
    }
    x = {name: RANDOM.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}
    z = {name: complex_of(value.astype(np.float64)) for name, value in x.items()}
    forms = [
        ("real", {}, parts_of(np.fft.fft(z["real"]))),
        ("real", {"onesided": 1}, parts_of(np.fft.rfft(z["real"]))),
        ("both", {}, parts_of(np.fft.fft(z["both"]))),
        ("both", {"inverse": 1}, parts_of(np.fft.ifft(z["both"]))),
        ("few", {}, parts_of(np.fft.fft(z["few"], length))),
        ("one", {}, parts_of(np.fft.fft(z["one"], length))),
        ("half", {"inverse": 1, "onesided": 1}, np.fft.irfft(z["half"], length)[..., None]),
    ]
    nodes = [helper.make_node("DFT", [name, "n"], [f"y{i}"], **how) for i, (name, how, _) in enumerate(forms)]
    outputs = [node.output[0] for node in nodes]
    model = save_model(tmp_path / "model.onnx", nodes, x, outputs, {"n": np.array(length)}, opset=20)
    [found] = outputs_of(ridgeline, device, model, [x])
    for got, (name, how, want) in zip(found, forms, strict=True):
        assert rel_l2(got, want) < 2e-6, (name, how)


@pytest.mark.parametrize(("length", "step"), [(2048, 441), (1024, 256), (600, 700)])
def test_stft_of_any_number_of_samples(ridgeline, device, length, step, tmp_path):
    window = np.hanning(length).astype(np.float32)
    shapes = [(2, 3 * length + 5, 1), (1, length, 1), (3, length + step, 1)]
    samples = [{"x": RANDOM.standard_normal(shape).astype(np.float32)} for shape in shapes]
    node = helper.make_node("STFT", ["x", "step", "window"], ["y"])
    weights = {"step": np.array(step), "window": window}
    model = save_model(tmp_path / "model.onnx", [node], samples[0], ["y"], weights)
    open_sizes(model, lambda axis: axis < 2)
    for sample, [got] in zip(samples, outputs_of(ridgeline, device, model, samples), strict=True):
        frames = np.lib.stride_tricks.sliding_window_view(sample["x"][..., 0], length, axis=1)[:, ::step]
        assert rel_l2(got, parts_of(np.fft.rfft(frames.astype(np.float64) * window))) < 2e-6


def test_a_length_past_the_limit_is_refused(ridgeline, tmp_path):
    node = helper.make_node("DFT", ["x", "n"], ["y"], name="spectrum")
    x = {"x": np.zeros((1, 8, 1), np.float32)}
    model = save_model(tmp_path / "model.onnx", [node], x, ["y"], {"n": np.array(1 << 40)})
    message = ridgeline("build", model, "-o", tmp_path / "engine", expect=2).stderr
    assert "spectrum" in message
    assert str(1 << 40) in message
