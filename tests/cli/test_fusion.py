"""What a GPU fuses across views and into its GEMMs gives the right values, at fixed and open sizes."""

import numpy as np
import onnx
import pytest
from onnx import helper

from decoder_model import Decoder, Sizes
from harness import load_outputs, reference_outputs, rel_l2, save_model, save_samples

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)
LOSSES = {"fp32": 1e-5, "fp16": 4e-3}


def decoder(folder, normalises_heads, sizes_of_a_call, is_open):
    rng = np.random.default_rng(0)
    net = Decoder(Sizes(), lambda k, n: rng.normal(0, k**-0.5, (k, n)).astype(np.float32), normalises_heads)
    outputs = ["logits", *(f"present_{i}" for i in range(2 * net.sizes.blocks))]
    model = save_model(folder / "decoder.onnx", net.nodes, net.sample(*sizes_of_a_call), outputs, net.weights)
    if is_open:
        proto = onnx.load(model)
        names = {"ids": ["batch", "length"], "cos": ["length"], "sin": ["length"]}
        for port in proto.graph.input:
            for size, name in zip(
                port.type.tensor_type.shape.dim, names.get(port.name, ["batch", "", "past"]), strict=False
            ):
                if name:
                    size.dim_param = name
        for port in proto.graph.output:
            port.type.tensor_type.ClearField("shape")
        onnx.save(proto, model)
    return net, model


def check(ridgeline, model, samples, precision, *flags):
    folder = model.parent
    data, engine = save_samples(folder / "data", samples), folder / "engine"
    ridgeline("build", model, "-o", engine, "--device", "cuda", "--precision", precision, *flags)
    ridgeline("run", engine, "--data", data, "--out", folder / "out")
    for k, sample in enumerate(samples):
        for got, want in zip(
            load_outputs(folder / "out", f"sample_{k}"), reference_outputs(model, sample), strict=True
        ):
            assert rel_l2(got, want) < LOSSES[precision]
    return [layer["op"] for layer in ridgeline("inspect", engine, "--json").json["layers"]]


@pytest.mark.parametrize(
    ("precision", "length", "select"),
    [("fp32", 1, "heuristic"), ("fp16", 1, "measure"), ("fp16", 70, "measure")],
)
def test_a_decoder_has_no_layer_between_its_gemms_and_attention(
    ridgeline, device, tmp_path, precision, length, select
):
    net, model = decoder(tmp_path, False, (2, length, 9), is_open=False)
    operators = check(ridgeline, model, [net.sample(2, length, 9)], precision, "--select", select)
    assert operators.count("fused_gemm") >= 2 * net.sizes.blocks
    assert ("norm" in operators) == (length > 1)


@pytest.mark.parametrize("normalises_heads", [False, True])
def test_one_engine_serves_prompts_and_single_tokens(ridgeline, device, tmp_path, normalises_heads):
    net, model = decoder(tmp_path, normalises_heads, (1, 1, 9), is_open=True)
    samples = [net.sample(*sizes) for sizes in [(1, 1, 9), (3, 1, 40), (1, 37, 0), (2, 130, 5), (5, 1, 1)]]
    operators = check(ridgeline, model, samples, "fp16")
    assert operators.count("fused_gemm") >= 2 * net.sizes.blocks


def test_a_bad_index_names_its_own_lookup_among_those_of_one_launch(ridgeline, device, tmp_path):
    nodes = [
        helper.make_node("Gather", ["words", "a"], ["x"], "first_lookup"),
        helper.make_node("Gather", ["kinds", "b"], ["y"], "second_lookup"),
        helper.make_node("Add", ["x", "y"], ["z"]),
    ]
    tables = {"words": np.ones((9, 8), np.float32), "kinds": np.ones((3, 8), np.float32)}
    sample = {"a": np.array([8, 0]), "b": np.array([1, 3])}
    model = save_model(tmp_path / "model.onnx", nodes, sample, ["z"], tables)
    ridgeline("build", model, "-o", tmp_path / "engine", "--device", device)
    data = save_samples(tmp_path / "data", [sample])
    result = ridgeline("run", tmp_path / "engine", "--data", data, "--out", tmp_path / "out", expect=None)
    assert result.code != 0
    assert "'second_lookup' was given an index that is out of range for its 3 entries" in result.stderr
