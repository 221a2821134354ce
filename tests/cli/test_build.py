"""The commands build, run, bench, inspect and tactics, used as they should be."""

import json
import os
import shutil

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import load_outputs, reference_outputs, rel_l2, save_model, save_samples
from small_models import conv_net
from text_models import write_model


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return conv_net(tmp_path_factory.mktemp("net"))


@pytest.fixture
def build(ridgeline, device, net, tmp_path):
    def run(*flags, name="engine"):
        result = ridgeline(
            "build", net.model, "-o", tmp_path / name, "--device", device, "--data", net.data, *flags
        )
        return tmp_path / name, result

    return run


def worst_loss(ridgeline, engine, net, out):
    ridgeline("run", engine, "--data", net.data, "--out", out)
    return max(
        rel_l2(got, want)
        for k, inputs in enumerate(net.samples)
        for got, want in zip(
            load_outputs(out, f"sample_{k}"), reference_outputs(net.model, inputs), strict=True
        )
    )


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--select", "measure"],
        ["--select", "exhaustive", "--deterministic"],
        ["--route", "-streams=4 -node_order=breadth_first -memory_reuse=recent -arena_alignment=4096"],
        ["--route=", "--workspace", "0"],
    ],
    ids=" ".join,
)
def test_an_engine_computes_the_model(ridgeline, build, net, tmp_path, flags):
    engine, _ = build(*flags)
    assert worst_loss(ridgeline, engine, net, tmp_path / "out") < 1e-5


def test_a_workspace_that_leaves_only_the_generic_kernel_is_warned_of(ridgeline, tmp_path):
    write_model(tmp_path / "m.onnx", "y = Attention(query, query, query)", 23)
    command = ["build", tmp_path / "m.onnx", "-o", tmp_path / "engine", "--device", "cpu"]
    assert "slow generic kernel" in ridgeline(*command, "--workspace", 0).stderr
    assert "generic" not in ridgeline(*command, "--workspace", "1M").stderr


def test_an_engine_runs_without_its_model_into_a_folder_that_exists(ridgeline, net, tmp_path):
    model = shutil.copy(net.model, tmp_path / "copy.onnx")
    ridgeline(
        "build", model, "-o", "engine", "--device", "reference", "--shape", "image:0:2x3x12x12", cwd=tmp_path
    )
    os.remove(model)
    (tmp_path / "out/sample_0").mkdir(parents=True)
    (tmp_path / "out/notes.txt").write_text("mine")
    assert worst_loss(ridgeline, tmp_path / "engine", net, tmp_path / "out") < 1e-5
    assert (tmp_path / "out/notes.txt").read_text() == "mine"
    names = json.loads((tmp_path / "out/outputs.json").read_text())
    assert names == {"output_0.npy": "scores", "output_1.npy": "features"}


def test_the_default_device_is_named(ridgeline, net, tmp_path):
    result = ridgeline("build", net.model, "-o", tmp_path / "engine", "--data", net.data, "--json")
    assert f"Using {result.json['device']['kind']}" in result.stderr


def test_a_plan_rebuilds_its_engine_byte_for_byte(ridgeline, build, net, tmp_path):
    plan = tmp_path / "plan.json"
    engine, _ = build("--select", "measure", "--route=-gelu=tanh -in_place@*=off", "--save-plan", plan)
    result = ridgeline(
        "build", net.model, "--plan", plan, "-o", tmp_path / "again", "--save-plan", tmp_path / "2"
    )
    assert (tmp_path / "again").read_bytes() == engine.read_bytes()
    assert (tmp_path / "2").read_bytes() == plan.read_bytes()
    assert "warning" not in result.stderr
    assert ridgeline("inspect", plan, "--json").json["evidence"]["samples"] == len(net.samples)


def test_an_edited_plan_loses_its_evidence(ridgeline, build, net, tmp_path):
    path = tmp_path / "plan.json"
    build("--route=-gelu=tanh", "--save-plan", path)
    plan = json.loads(path.read_text())
    path.write_text(json.dumps(plan, indent=1, sort_keys=True), encoding="utf-8-sig", newline="\r\n")
    assert ridgeline("inspect", path, "--json").json["evidence"]
    plan["route"]["gelu"] = "exact"
    path.write_text(json.dumps(plan))
    result = ridgeline("build", net.model, "--plan", path, "-o", tmp_path / "edited")
    assert "edited after it was measured" in result.stderr
    assert ridgeline("inspect", tmp_path / "edited", "--json").json["evidence"] is None


def test_a_plan_from_elsewhere_opens_with_a_warning(ridgeline, build, net, tmp_path):
    build("--save-plan", tmp_path / "plan.json")
    plan = json.loads((tmp_path / "plan.json").read_text())
    plan["release"] = "0.0.1"
    plan["route"]["retired_knob"] = "on"
    plan["layers"][0]["tactic"] = "retired:tile=3"
    plan["layers"][-1]["name"] = "renamed"
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    result = ridgeline("build", net.model, "--plan", tmp_path / "plan.json", "-o", tmp_path / "old")
    for words in ["Ridgeline was 0.0.1", "retired_knob", "retired:tile=3", "unverified"]:
        assert words in result.stderr
    assert worst_loss(ridgeline, tmp_path / "old", net, tmp_path / "out") < 1e-5


def test_deterministic_engines_give_the_same_bits(ridgeline, build, net, tmp_path):
    engine, _ = build("--deterministic", "--select", "measure")
    runs = set()
    for k in range(3):
        ridgeline("run", engine, "--data", net.data, "--out", tmp_path / str(k))
        runs.add(b"".join(output.tobytes() for output in load_outputs(tmp_path / str(k))))
    assert len(runs) == 1


def test_a_timing_cache_spares_the_measuring_and_repeats_the_choice(build, tmp_path):
    flags = ["--select", "exhaustive", "--timing-cache", tmp_path / "cache", "--verbose"]
    first, cold = build(*flags, name="first")
    second, warm = build(*flags, name="second")
    assert " ms\n" in cold.stderr
    assert " ms\n" not in warm.stderr
    assert first.read_bytes() == second.read_bytes()


def test_a_lower_precision_reports_its_loss(ridgeline, build, net, tmp_path):
    precisions = build("--json")[1].json["device"]["precisions"]
    if "bf16" not in precisions:
        pytest.skip("the device has no BF16")
    engine, result = build("--precision", "bf16", "--json")
    reported = max(entry["loss"] for entry in result.json["evidence"]["losses"])
    assert 1e-4 < reported < 0.05
    assert reported == pytest.approx(worst_loss(ridgeline, engine, net, tmp_path / "out"), rel=0.05)


def test_layers_that_overflow_fp16_on_the_samples_are_kept_wide(ridgeline, tmp_path):
    rng = np.random.default_rng(0)
    inputs = {"x": rng.uniform(500, 1000, (8, 32)).astype(np.float32)}
    weights = {"up": rng.uniform(5, 10, (32, 32)), "down": rng.normal(0, 1e-3, (32, 32))}
    nodes = [
        helper.make_node("MatMul", ["x", "up"], ["large"], "grow"),
        helper.make_node("Relu", ["large"], ["positive"], "relu"),
        helper.make_node("MatMul", ["positive", "down"], ["y"], "shrink"),
    ]
    model = save_model(
        tmp_path / "m.onnx", nodes, inputs, ["y"], {k: w.astype("f4") for k, w in weights.items()}
    )
    data = save_samples(tmp_path / "data", [inputs])
    flags = ["--device", "reference", "--precision", "fp16", "--data", data, "--save-plan", tmp_path / "plan"]
    result = ridgeline("build", model, "-o", tmp_path / "engine", *flags, "--json")
    assert {"grow", "shrink"} <= {node for wide in result.json["kept_wide"] for node in wide["nodes"]}
    ridgeline("run", tmp_path / "engine", "--data", data, "--out", tmp_path / "out")
    assert rel_l2(load_outputs(tmp_path / "out")[0], reference_outputs(model, inputs)[0]) < 0.01
    ridgeline("build", model, "-o", tmp_path / "again", "--plan", tmp_path / "plan")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "engine").read_bytes()


def test_bench_times_the_engine_and_each_layer(ridgeline, build, net):
    engine, _ = build()
    latency = ridgeline("bench", engine, "--json", "--seconds", 0.02).json["latency_ms"]
    assert 0 < latency["min"] <= latency["median"] <= latency["p90"] <= latency["p99"]
    assert latency["min"] <= latency["mean"]

    layers = ridgeline("bench", engine, "--json", "--seconds", 0, "--profile", "--data", net.data).json[
        "layers"
    ]
    shown = ridgeline("inspect", engine, "--json").json["layers"]
    assert [(x["name"], x["tactic"], x["nodes"]) for x in layers] == [
        (x["name"], x["tactic"], x["nodes"]) for x in shown
    ]
    assert all(layer["ms"] > 0 for layer in layers)
    # One ceiling holds for all that memory bounds, so their floors are in proportion to their bytes.
    rates = [layer["bytes"] / layer["floor_ms"] for layer in layers if layer["bound"] == "memory"]
    assert min(rates) == pytest.approx(max(rates))
    assert all(
        layer["bytes"] / layer["floor_ms"] < rates[0] for layer in layers if layer["bound"] != "memory"
    )
    assert "stem" in ridgeline("bench", engine, "--seconds", 0, "--profile").stdout


def test_inspect_shows_an_engine(ridgeline, build, device):
    engine, _ = build("--route=-memory_reuse=off")
    shown = ridgeline("inspect", engine, "--json").json
    assert shown["inputs"] == [{"name": "image:0", "type": "f32", "shape": ["batch", 3, 12, 12]}]
    assert [port["name"] for port in shown["outputs"]] == ["scores", "features"]
    assert (shown["device"]["kind"], shown["route"]) == (device, "-memory_reuse=off")
    assert shown["launches"] >= len(shown["layers"])
    stem = next(layer for layer in shown["layers"] if layer["name"] == "stem")
    assert (stem["op"], stem["outputs"][0]["shape"]) == ("conv", [2, 16, 12, 12])
    default = ridgeline("inspect", build(name="default")[0], "--json").json
    assert default["memory"]["arena"] < shown["memory"]["arena"]
    assert stem["tactic"] in ridgeline("inspect", engine).stdout


def test_inspect_shows_a_model(ridgeline, net):
    shown = ridgeline("inspect", net.model, "--json").json
    assert shown["inputs"][0]["shape"] == ["batch", 3, 12, 12]
    assert shown["operators"]["Conv"] == 3
    assert "[batch, 3, 12, 12]" in ridgeline("inspect", net.model).stdout


def test_a_listed_tactic_can_be_pinned(ridgeline, build, device, net, tmp_path):
    command = ["tactics", net.model, "--device", device, "--data", net.data, "--layer", "left"]
    layers = ridgeline(*command, "--measure", "--json").json["layers"]
    assert all("left" in layer["nodes"] for layer in layers)
    conv = next(layer for layer in layers if layer["op"] == "conv")
    timed = {
        candidate["tactic"]: candidate["ms"] for candidate in conv["candidates"] if candidate.get("passed")
    }
    assert conv["heuristic"] in timed and conv["fastest"] in timed
    assert all(refusal["reason"] for refusal in conv["declined"])

    last = ridgeline(*command, "--json").json["layers"][layers.index(conv)]["candidates"][-1]["tactic"]
    assert last != conv["heuristic"] and last in ridgeline(*command).stdout
    engine, _ = build(f"--route=-tactic@left={last}")
    tactics = {
        layer["name"]: layer["tactic"] for layer in ridgeline("inspect", engine, "--json").json["layers"]
    }
    assert tactics["left"] == last
    assert worst_loss(ridgeline, engine, net, tmp_path / "out") < 1e-5


def test_names_that_are_not_utf8_survive(ridgeline, tmp_path):
    port = helper.make_tensor_value_info("inQQ,a", TensorProto.FLOAT, ["n"])
    model = save_model(
        tmp_path / "m.onnx", [helper.make_node("Exp", ["inQQ,a"], ["outQQ"], "QQ")], [port], ["outQQ"]
    )
    model.write_bytes(model.read_bytes().replace(b"QQ", b"\xff\xfe"))
    engine, plan = tmp_path / "engine", tmp_path / "plan"
    flags = ["--device", "reference", "--shape", os.fsdecode(b"in\xff\xfe,a:5"), "--json"]
    assert ridgeline("build", model, "-o", engine, "--save-plan", plan, *flags).json["layer_count"] == 1
    ridgeline("build", model, "-o", tmp_path / "again", "--plan", plan)
    assert (tmp_path / "again").read_bytes() == engine.read_bytes()

    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/one.npy", np.zeros(5, np.float32))
    ran = ridgeline("run", engine, "--data", tmp_path / "data", "--out", tmp_path / "out", "--json")
    assert ran.json["outputs"][0]["name"] == "out\ufffd\ufffd"
    assert load_outputs(tmp_path / "out", "one")[0].tolist() == [1] * 5
    for file in (engine, plan, model):
        assert ridgeline("inspect", file, "--json").json["kind"]
        ridgeline("inspect", file)
    assert ridgeline("tactics", model, *flags, "--measure").json["layers"]
    assert ridgeline("bench", engine, "--profile", "--seconds", 0, "--json").json["layers"]


def test_a_knob_of_another_device_is_warned_of(build, device):
    _, result = build("--route", "-streams=2 -cpu_pack_weights=off")
    idle = "streams" if device == "cpu" else "cpu_pack_weights"
    assert f"knob '{idle}' does nothing on {device}" in result.stderr
    assert result.stderr.count("does nothing") == 1


def test_the_graph_is_dumped_after_each_pass(ridgeline, tmp_path):
    net = conv_net(tmp_path / "net")
    flags = ["--data", net.data, "--device", "cpu", "--dump-graphs", tmp_path / "graphs"]
    ridgeline("build", net.model, "-o", tmp_path / "engine", *flags)
    texts = {file.stem[3:]: file.read_text() for file in sorted((tmp_path / "graphs").iterdir())}
    assert [next(iter(texts)), list(texts)[-1]] == ["import", "finish"]
    assert "pointwise(relu)" in texts["import"] and "+relu" not in texts["shrink_masks"]
    assert "+relu" in texts["fuse_epilogues"]
