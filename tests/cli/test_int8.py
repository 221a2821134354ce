"""INT8: calibration, the choice of layers, held-out samples and a model's own Q/DQ nodes."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime import quantization

from harness import load_outputs, open_sizes, reference_outputs, rel_l2, save_model, save_samples
from test_cases import ACCEPTED, FOLDER, compile_case

STATIC = "-input_scales=static"
WITHOUT_VNNI = {"ONEDNN_MAX_CPU_ISA": "AVX2"}


class Example:
    """A model, with `count` samples to fit it to and four that it never sees."""

    def __init__(self, folder, nodes, weights, make_input, count=16):
        rng = np.random.default_rng(1)
        samples = [{"x": make_input(rng).astype(np.float32)} for _ in range(count + 4)]
        self.folder, self.samples, self.unseen = folder, samples[:count], samples[count:]
        weights = {name: w.astype(np.float32) for name, w in weights.items()}
        self.model = save_model(folder / "model.onnx", nodes, samples[0], ["y"], weights)
        self.data = save_samples(folder / "data", self.samples)
        self.device = "cpu"
        self.engine, self.plan = folder / "engine", folder / "plan.json"
        save_samples(folder / "unseen", self.unseen)

    def compile(self, ridgeline, command, *flags, **options):
        files = ["-o", self.engine, "--data", self.data, "--save-plan", self.plan]
        return ridgeline(command, self.model, *files, "--device", self.device, "--json", *flags, **options)

    def build(self, ridgeline, route="", **options):
        return self.compile(ridgeline, "build", "--precision", "int8", f"--route={route}", **options)

    def calibrate(self, ridgeline, route="", **options):
        """With static scales for matmuls too."""
        return self.build(ridgeline, f"{STATIC} {route}", **options)

    def loss(self, ridgeline, **options):
        return max(self.losses(ridgeline, **options))

    def losses(self, ridgeline, **options):
        ridgeline(
            "run", self.engine, "--data", self.folder / "unseen", "--out", self.folder / "out", **options
        )
        return [
            rel_l2(load_outputs(self.folder / "out", f"sample_{k}")[0], reference_outputs(self.model, x)[0])
            for k, x in enumerate(self.unseen)
        ]

    def products(self, ridgeline):
        layers = ridgeline("inspect", self.engine, "--json").json["layers"]
        return {
            layer["name"]: layer for layer in layers if layer["op"] in ("conv", "matmul", "packed_matmul")
        }

    def scales(self):
        return json.loads(self.plan.read_text())["scales"]


def residual_net(folder):
    rng = np.random.default_rng(0)
    shapes = {"w0": (16, 3, 3, 3), "b0": (16,), "w1": (16, 1, 3, 3), "w2": (16, 16, 3, 3), "w3": (10, 16)}
    pads = [1, 1, 1, 1]
    nodes = [
        helper.make_node("Conv", ["x", "w0", "b0"], ["a"], "stem", pads=pads),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Conv", ["c", "w1"], ["d"], "depthwise", pads=pads, group=16),
        helper.make_node("Conv", ["d", "w2"], ["e"], "mix", pads=pads),
        helper.make_node("Add", ["e", "c"], ["f"]),
        helper.make_node("Relu", ["f"], ["g"]),
        helper.make_node("GlobalAveragePool", ["g"], ["h"]),
        helper.make_node("Flatten", ["h"], ["i"]),
        helper.make_node("Gemm", ["i", "w3"], ["y"], "head", transB=1),
    ]
    weights = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    return Example(folder, nodes, weights, lambda rng: rng.normal(size=(2, 3, 16, 16)))


def one_matmul(folder, weights, make_input):
    return Example(
        folder, [helper.make_node("MatMul", ["x", "w"], ["y"], "layer")], {"w": weights}, make_input
    )


def chain_with_an_outlier(folder, count=16):
    """Six wide layers. One input channel of the fourth is 1000 times the rest, and its weights undo that."""
    rng = np.random.default_rng(0)
    weights = {f"w{i}": np.linalg.qr(rng.normal(size=(384, 384)))[0] for i in range(6)}
    weights["w2"][:, 0] *= 1000
    weights["w3"][0] /= 1000
    names = ["x", *"abcde", "y"]
    nodes = [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]], f"layer{i}") for i in range(6)]
    return Example(folder, nodes, weights, lambda rng: rng.normal(size=(256, 384)), count)


@pytest.mark.parametrize("env", [{}, WITHOUT_VNNI], ids=["native", "without_vnni"])
def test_every_layer_runs_in_real_int8_and_the_plan_rebuilds_it(ridgeline, env, tmp_path):
    net = residual_net(tmp_path)
    net.calibrate(ridgeline, env=env)
    layers = net.products(ridgeline)
    assert list(layers) == ["stem", "depthwise", "mix", "head"]
    for layer in layers.values():
        assert (layer["precision"], layer["inputs"][0]["type"], layer["inputs"][1]["type"]) == (
            "int8",
            "u8",
            "i8",
        )
        assert layer["tactic"].startswith("onednn")
    assert 1e-4 < net.loss(ridgeline, env=env) < 0.03
    ridgeline("build", net.model, "-o", tmp_path / "again", "--plan", net.plan, env=env)
    assert (tmp_path / "again").read_bytes() == net.engine.read_bytes()


def test_weights_that_need_vnni_are_refused_without_it(ridgeline, tmp_path):
    net = residual_net(tmp_path)
    if net.calibrate(ridgeline).json["device"].get("weight_bits") == 7:
        pytest.skip("this processor has no VNNI")
    assert "VNNI" in ridgeline("bench", net.engine, env=WITHOUT_VNNI, expect=2).stderr


def test_int8_needs_real_samples(ridgeline, tmp_path):
    net = residual_net(tmp_path)
    common = [net.model, "-o", net.engine, "--device", "cpu"]
    for command in (["build"], ["tune", "--tolerance", "1"]):
        assert "--data" in ridgeline(*command, *common, "--precision", "int8", expect=2).stderr
    routes = ridgeline("tune", *common, "--dry-run", "--search", "fast", "--json").json["routes"]
    assert not any("int8" in route for route in routes)


def test_each_way_of_calibrating_gives_its_own_scale(ridgeline, tmp_path):
    net = one_matmul(tmp_path, np.eye(64), lambda rng: rng.standard_t(5, (256, 64)))
    steps = {}
    for method in (
        "max",
        "entropy",
        "mse",
        "percentile",
        "percentile -percentile=99.9",
        "percentile -percentile=99.999",
    ):
        net.calibrate(ridgeline, f"-calibration={method}")
        steps[method] = net.scales()[0]["step"]
    fitted = np.stack([x["x"] for x in net.samples])
    assert steps["max"] == pytest.approx(np.ptp(fitted) / 255)
    assert steps["percentile -percentile=99.9"] == pytest.approx(
        2 * np.percentile(abs(fitted), 99.9) / 255, rel=0.02
    )
    assert len(set(steps.values())) == len(steps)


@pytest.mark.parametrize(
    ("worse", "better", "rows", "columns", "mean"),
    [
        ("", "-smoothing=0.5", [100, 1, 1, 1], [1], 0),
        ("", "-smoothing=0.8", [100, 1, 1, 1], [1], 0),
        ("-weight_scales=tensor", "", [1], [40] + [1] * 63, 0),
        ("-weight_scales=tensor", "-weight_scales=tensor -bias_correction=on", [1], [40] + [1] * 63, 10),
    ],
)
def test_a_calibration_knob_lowers_the_loss_that_it_is_for(
    ridgeline, worse, better, rows, columns, mean, tmp_path
):
    """`rows` scales the input channels, and `columns` the output channels."""
    rows, columns = np.resize(rows, 64), np.resize(columns, 64)
    weights = np.random.default_rng(0).normal(size=(64, 64)) / rows[:, None] * columns
    net = one_matmul(tmp_path, weights, lambda rng: rng.normal(mean, 1, (64, 64)) * rows)
    losses = []
    for route in (worse, better):
        net.calibrate(ridgeline, route)
        losses.append(net.loss(ridgeline))
    assert losses[1] < losses[0] / 2


def test_scales_do_not_depend_on_the_batch_size(ridgeline, tmp_path):
    rows = np.random.default_rng(0).laplace(size=(96, 32)).astype(np.float32)
    scales = []
    for count in (1, 3, 8):
        folder = tmp_path / str(count)
        net = one_matmul(folder, np.eye(32), lambda _, count=count: rows[: 96 // count])
        net.data = save_samples(folder / "batches", [{"x": x} for x in np.split(rows, count)])
        net.calibrate(ridgeline, "-smoothing=0.5 -bias_correction=on")
        scales.append(net.scales())
    assert scales[0] == scales[1] == scales[2]


def test_scales_from_a_part_of_large_tensors_are_accurate_and_ignore_the_batch_size(
    ridgeline, device, tmp_path
):
    rng = np.random.default_rng(0)
    images = (rng.laplace(size=(24, 16, 48, 48)) + np.arange(16)[:, None, None] / 8).astype(np.float32)
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"])]
    net = Example(tmp_path, nodes, {"w": rng.normal(size=(16, 16, 1, 1))}, lambda _: images[:1], count=1)
    open_sizes(net.model, lambda axis: axis == 0)
    net.device = device
    found = []
    for count in (1, 3, 8, 24):
        net.data = save_samples(tmp_path / str(count), [{"x": x} for x in np.split(images, count)])
        guard = net.calibrate(ridgeline, "-bias_correction=on").json["guard"]
        found.append((net.scales()[0]["step"], net.scales()[0]["zero"], guard))
        assert net.scales()[0]["means"] == pytest.approx(images.mean((0, 2, 3), np.float64), abs=1e-5)
    assert found == [found[0]] * 4
    net.calibrate(ridgeline, "-calibration=max")
    assert net.scales()[0]["step"] == pytest.approx(np.ptp(images) / 255)
    net.calibrate(ridgeline, "-calibration=percentile -percentile=99.9")
    assert net.scales()[0]["step"] == pytest.approx(2 * np.percentile(abs(images), 99.9) / 255, rel=0.03)


def test_each_sample_must_pass_under_scales_that_left_it_out(ridgeline, tmp_path):
    net = one_matmul(tmp_path, np.eye(32), lambda rng: rng.uniform(-1, 1, (32, 32)))
    samples = [net.samples[0], net.samples[1], net.samples[2], {"x": 4 * net.samples[3]["x"]}]
    net.data = save_samples(tmp_path / "four", samples)
    result = net.compile(ridgeline, "build", "--precision", "int8", f"--route={STATIC}", "--no-guard")
    assert net.scales()[0]["step"] == pytest.approx(8 / 255, rel=0.01)
    assert result.json["evidence"]["losses"][0]["held_out_loss"] > 0.5
    assert "too few" in result.stderr

    def int8_loss(*flags):
        flags = ["--tolerance", 0.1, f"--routes=-precision=int8 {STATIC}", "--no-guard", *flags]
        trials = net.compile(ridgeline, "tune", *flags).json["trials"]
        assert trials[1]["status"] == "over_tolerance"
        return trials[1]["losses"][0]

    bare, usual = int8_loss("--margin", 0), int8_loss()
    assert bare["loss"] == bare["held_out_loss"] == usual["held_out_loss"] > 0.5
    assert usual["loss"] > 2 * bare["loss"]
    between = 1.5 * bare["loss"]
    picked = ridgeline(
        "pick", f"{net.engine}.study", "--tolerance", between, "-o", tmp_path / "picked", "--json"
    ).json
    assert picked["trials"][1]["status"] == "over_tolerance"


def test_an_error_budget_spares_the_layer_that_costs_most(ridgeline, tmp_path):
    net = chain_with_an_outlier(tmp_path)
    net.calibrate(ridgeline)
    assert net.loss(ridgeline) > 0.3
    net.calibrate(ridgeline, "-error_budget=0.1")
    culprit = net.products(ridgeline)["layer3"]
    assert (culprit["precision"], culprit["precision_cause"]) == ("fp32", "spared")
    assert net.loss(ridgeline) < 0.05
    ridgeline("build", net.model, "-o", tmp_path / "again", "--plan", net.plan)
    assert (tmp_path / "again").read_bytes() == net.engine.read_bytes()


def test_an_error_budget_counts_what_a_layer_costs_the_one_sample_that_suffers(ridgeline, tmp_path):
    sizes = iter([1, 1, 4] + [1] * 17)
    weights = np.random.default_rng(0).normal(size=(768, 768))
    net = one_matmul(tmp_path, weights, lambda rng: next(sizes) * rng.normal(size=(256, 768)))
    net.calibrate(ridgeline, "-error_budget=0.08")
    assert net.products(ridgeline)["layer"]["precision_cause"] == "spared"


def test_tune_mixes_layers_within_the_tolerance_and_keeps_a_pin(ridgeline, tmp_path):
    net = chain_with_an_outlier(tmp_path, count=64)
    routes = f"--routes={STATIC} -precision=[fp32|int8] -error_budget=[off|inf] -precision@layer0=fp32"
    trials = net.compile(ridgeline, "tune", "--tolerance", 0.05, "--budget", 20, routes).json["trials"]
    # Whether INT8 is faster is the machine's affair. If it is, a mix must have been found.
    whole = next(trial for trial in trials if "int8" in trial["route"])
    assert whole["status"] == "over_tolerance"
    if whole["speedup"] > 1.5:
        assert any("error_budget" in trial["route"] and trial["status"] == "eligible" for trial in trials)
    layers = net.products(ridgeline)
    assert layers["layer0"]["precision"] == layers["layer3"]["precision"] == "fp32"
    assert net.loss(ridgeline) <= 0.05


@pytest.mark.parametrize("name", ACCEPTED)
@pytest.mark.parametrize("precision", ["int8", "fp8", "bf16"])
def test_forced_case_stays_finite_and_keeps_its_integers(ridgeline, device, precision, name, tmp_path):
    result = compile_case(ridgeline, "build", name, device, tmp_path, "--precision", precision, expect=None)
    if precision != "int8" and f"has no {precision}" in result.stderr:
        pytest.skip(f"this device has no {precision}")
    assert result.code == 0, result.stderr
    ridgeline("run", tmp_path / "engine", "--data", FOLDER / name, "--out", tmp_path / "out")
    for sample in sorted((FOLDER / name).glob("test_data_set_*")):
        for i, got in enumerate(load_outputs(tmp_path / "out", sample.name)):
            want = onnx.numpy_helper.to_array(onnx.load_tensor(sample / f"output_{i}.pb"))
            assert np.isfinite(got).all() if want.dtype.kind == "f" else np.array_equal(got, want)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_a_model_with_qdq_nodes_keeps_its_own_scales(ridgeline, device, activations, per_channel, tmp_path):
    net = residual_net(tmp_path)
    net.device = device

    class Reader:
        samples = iter(net.samples)

        def get_next(self):
            return next(self.samples, None)

    quantised = tmp_path / "quantised.onnx"
    kind = quantization.QuantType[activations]
    quantization.quantize_static(
        net.model, quantised, Reader(), per_channel=per_channel, activation_type=kind
    )
    net.model = quantised
    outputs = [reference_outputs(quantised, x)[0] for x in net.unseen]
    step = np.diff(np.unique(outputs)).min()
    one_level_in_all = step / min(np.sqrt(np.mean(y**2)) for y in outputs)
    for route, precision in (("", "int8"), ("-precision=int8", "int8"), ("-fuse_qdq=off", "fp32")):
        has_vnni = net.compile(ridgeline, "build", f"--route={route}").json["device"].get("weight_bits") != 7
        if has_vnni:
            # A GPU computes the convolutions here on floats, as they pad levels whose zero is not 0.
            layers = net.products(ridgeline)
            assert {layers[name]["precision"] for name in (layers if device == "cpu" else ["head"])} == {
                precision
            }
        if has_vnni or "int8" not in route:
            # A sum in another order may tip one value by a level, which spreads through its sample. Other
            # scales would leave no sample exact.
            losses = sorted(net.losses(ridgeline))
            assert losses[1] < 1e-6, route
            assert losses[-1] < one_level_in_all, route
