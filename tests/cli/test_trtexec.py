"""`ridgeline trtexec`: trtexec's flags, with trtexec's meanings."""

import itertools
import json
import re
import shlex
import signal
import time

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import OLD_ENGINE, load_outputs, reference_outputs, rel_l2, save_model, save_samples
from small_models import conv_net

QUICK = ["--warmUp=0", "--duration=0"]
TWO_KNOBS = "--tuneBuildRoutes=-fuse_bias=[on|off] -fuse_conv_activation=[on|off]"

# The tuning commands of TensorRT's samples/trtexec/README.md, in its order.
DOCUMENTED = """
./trtexec --helpBuildRoute
./trtexec --helpBuildRoute=match_ragged_mha
./trtexec --helpBuildRoute=-match_ragged_mha
./trtexec --onnx=model.onnx --setBuildRoute="-match_ragged_mha=on -copy_ppg=off" --saveEngine=model.plan
./trtexec --onnx=model.onnx --tuneBuildRoutes="-match_ragged_mha=[on|off] -copy_ppg=[on|off]" \
    --saveEngine=best.plan
./trtexec --onnx=model.onnx --tuneBuildRouteFile=routes.txt --saveEngine=best.plan
./trtexec --onnx=model.onnx --tuneBuildRoutes="-match_ragged_mha=[on|off] -copy_ppg=[on|off]" \
    --tuningSearch=full --dryRun
./trtexec --onnx=model.onnx --tuneBuildRoutes="-match_ragged_mha=[on|off]" --loadInputs=input:input.bin \
    --loadRefOutputs=output:ref_output.bin --accuracyThreshold=0.5 --saveEngine=best.plan
./trtexec --onnx=model.onnx --tuneBuildRoutes="-match_ragged_mha=[on|off]" \
    --refPair=0 --loadInputs=input:in0.bin --loadRefOutputs=output:ref0.bin \
    --refPair=1 --loadInputs=input:in1.bin --loadRefOutputs=output:ref1.bin \
    --accuracyThreshold=0.5 --saveEngine=best.plan
./trtexec --onnx=model.onnx --tuneBuildRoutes="-match_ragged_mha=[on|off]" \
    --loadInputs=input:input.bin --loadRefOutputs=output:ref.bin \
    --accuracyAlgorithm=l2 --accuracyThreshold=0.01 --saveEngine=best.plan
./trtexec --onnx=model.onnx --tuneBuildRoutes="-match_ragged_mha=[on|off] -copy_ppg=[on|off]" \
    --tuningCacheFile=tune.jsonl --saveEngine=best.plan
./trtexec --continue --tuningCacheFile=tune.jsonl
"""


def renamed(text):
    for theirs, ours in {"match_ragged_mha": "fuse_attention", "copy_ppg": "fuse_pointwise"}.items():
        text = text.replace(theirs, ours)
    return text.replace("./trtexec", "trtexec")


def attention_model(folder):
    """Attention and a chain of elementwise nodes, which both of the renamed knobs act on."""
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, (16, 16)).astype(np.float32) for name in ("wq", "wk", "wv")}
    nodes = [
        *(helper.make_node("MatMul", ["input", f"w{name}"], [name]) for name in "qkv"),
        helper.make_node("Transpose", ["k"], ["kt"], perm=[0, 1, 3, 2]),
        helper.make_node("MatMul", ["q", "kt"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["shares"]),
        helper.make_node("MatMul", ["shares", "v"], ["mixed"]),
        helper.make_node("Sigmoid", ["mixed"], ["gate"]),
        helper.make_node("Sub", ["gate", "input"], ["output"]),
    ]
    x = np.zeros((1, 2, 8, 16), np.float32)
    return save_model(folder / "model.onnx", nodes, {"input": x}, ["output"], weights)


def test_the_documented_tuning_commands_run_with_only_names_changed(ridgeline, tmp_path):
    model = attention_model(tmp_path)
    rng = np.random.default_rng(1)
    for inputs, references in [("in0", "ref0"), ("in1", "ref1"), ("input", "ref ref_output")]:
        x = rng.normal(size=(1, 2, 8, 16)).astype(np.float32)
        (y,) = reference_outputs(model, {"input": x})
        x.tofile(tmp_path / f"{inputs}.bin")
        for name in references.split():
            y.tofile(tmp_path / f"{name}.bin")
    data = save_samples(tmp_path / "data", [{"input": x}])
    (tmp_path / "routes.txt").write_text(renamed("-match_ragged_mha=[on|off]\n-copy_ppg=[on|off]\n"))
    # TF32, which trtexec allows on a GPU, is over the l0 threshold of these commands.
    cpu_only = {"CUDA_VISIBLE_DEVICES": ""}

    printed = []
    for command in renamed(DOCUMENTED).strip().splitlines():
        printed.append(ridgeline(*shlex.split(command), cwd=tmp_path, env=cpu_only).stdout)
        engines = list(tmp_path.glob("*.plan"))
        assert len(engines) == ("--saveEngine" in command or "--continue" in command), command
        for engine in engines:
            ridgeline("run", engine, "--data", data, "--out", tmp_path / "out")
            assert rel_l2(load_outputs(tmp_path / "out")[0], y) < 1e-5, command
            engine.unlink()

    knobs = {knob["option"]: knob for knob in json.loads(printed[0])["tuner_options"]}
    assert set(knobs) == {f"-{knob['name']}" for knob in ridgeline("knobs", "--json").json["knobs"]}
    assert knobs["-fuse_attention"]["allowed_values"] == "-fuse_attention=[on|off]"
    assert knobs["-fuse_attention"]["default_value"] == "on"
    for filtered in printed[1:3]:
        assert json.loads(filtered)["tuner_options"] == [knobs["-fuse_attention"]]
    assert "-fuse_pointwise=off" in printed[3]
    assert re.findall(r"\]: .*attention=(\w+) .*pointwise=(\w+)", printed[6]) == [
        ("on", "on"),
        ("on", "off"),
        ("off", "on"),
        ("off", "off"),
    ]
    assert [row["iter"] for row in cache_lines(tmp_path / "tune.jsonl")[1:]] == [0, 1, 2]
    assert all("&&&& PASSED" in text for text in printed[3:])


def cache_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class Bench:
    """A folder with a model, and raw files of its inputs (x0, x1) and scores (y0, y1) for a batch of 2."""

    def __init__(self, ridgeline, folder):
        self.ridgeline, self.folder = ridgeline, folder
        self.example = conv_net(folder)
        for k, sample in enumerate(self.example.samples):
            sample["image:0"].tofile(folder / f"x{k}.bin")
            reference_outputs(self.example.model, sample)[0].tofile(folder / f"y{k}.bin")

    def __call__(self, *flags, expect=0, device="cpu"):
        return self.ridgeline("trtexec", f"--device={device}", *flags, cwd=self.folder, expect=expect)

    def model(self, *flags, **options):
        return self("--onnx=model.onnx", "--shapes='image:0':2x3x12x12", *flags, **options)

    def inspect(self, name):
        return self.ridgeline("inspect", self.folder / name, "--json").json

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}


@pytest.fixture
def bench(ridgeline, tmp_path):
    return Bench(ridgeline, tmp_path)


def pair(inputs, references):
    return [f"--loadInputs=image:0:x{inputs}.bin", f"--loadRefOutputs=scores:y{references}.bin"]


def test_an_engine_is_built_saved_loaded_and_timed(bench, device):
    built = bench.model("--saveEngine=e", "--timingCacheFile=times", "--skipInference", device=device)
    assert "Throughput" not in built.stdout
    assert (bench.folder / "times").stat().st_size > 0
    assert ("-precision=tf32" in bench.inspect("e")["route"]) == (device == "cuda")

    flags = ["--iterations=7", "--includeDataTransfers", "--dumpProfile", "--exportTimes=t.json"]
    timed = bench("--loadEngine=e", *flags, *QUICK, device=device)
    times = json.loads((bench.folder / "t.json").read_text())
    assert len(times) == 7
    for run, following in itertools.pairwise(times):
        assert run["startH2dMs"] < run["startComputeMs"] < run["endComputeMs"] < following["startComputeMs"]
        assert run["latencyMs"] == pytest.approx(run["h2dMs"] + run["computeMs"] + run["d2hMs"], abs=1e-5)
    median = float(re.search(r"GPU Compute Time: min = .* median = (\S+) ms", timed.stdout)[1])
    assert median == pytest.approx(np.median([run["computeMs"] for run in times]), rel=1e-3)
    assert re.search(r"Throughput: \S+ qps", timed.stdout)
    assert "classifier" in timed.stdout
    enqueue = float(re.search(r"Enqueue Time: min = (\S+) ms", timed.stdout)[1])
    assert enqueue == pytest.approx(min(run["endEnqMs"] - run["startEnqMs"] for run in times), abs=1e-4)
    compute = float(re.search(r"Total GPU Compute Time: (\S+) s", timed.stdout)[1])
    assert 1000 * compute == pytest.approx(sum(run["computeMs"] for run in times), rel=1e-3)
    assert float(re.search(r"Total Host Walltime: (\S+) s", timed.stdout)[1]) > compute


def test_each_stream_makes_its_own_runs(bench, device):
    flags = ["--infStreams=3", "--iterations=5", "--exportTimes=t.json", *QUICK, "--json"]
    performance = bench.model(*flags, device=device).json["performance"]
    starts = [run["startComputeMs"] for run in json.loads((bench.folder / "t.json").read_text())]
    assert performance["queries"] == len(starts) == 15 and starts == sorted(starts)
    assert performance["h2d_ms"]["max"] == performance["d2h_ms"]["max"] == 0


def test_layers_their_times_and_the_outputs_are_exported(bench, device):
    def exported(name):
        return json.loads((bench.folder / name).read_text())

    bench.model(
        "--exportLayerInfo=layers.json", "--skipInference", "--noTF32", "--saveEngine=e", device=device
    )
    names = exported("layers.json")["Layers"]
    assert names == [layer["name"] for layer in bench.inspect("e")["layers"]]

    flags = ["--exportLayerInfo=layers.json", "--profilingVerbosity=detailed", "--exportProfile=profile.json"]
    flags += [
        "--dumpOutput",
        "--exportOutput=out.json",
        "--inputIOFormats=fp32:chw",
        "--outputIOFormats=hwc+chw",
    ]
    for _ in range(2):  # Each file replaces one of its kind.
        printed = bench("--loadEngine=e", pair(0, 0)[0], *flags, *QUICK, device=device).stdout
    layers = exported("layers.json")
    assert [layer["Name"] for layer in layers["Layers"]] == names
    assert any("[ONNX Layer: classifier]" in layer["Metadata"] for layer in layers["Layers"])
    image = {"Name": "image:0", "IOMode": "Input", "DataType": "Float", "Dimensions": [2, 3, 12, 12]}
    assert layers["I/O Tensors"][0] == image
    header, *rows = exported("profile.json")
    assert header["count"] > 0 and [row["name"] for row in rows] == names
    assert sum(row["percentage"] for row in rows) == pytest.approx(100)
    scores = exported("out.json")[0]
    assert rel_l2(np.array(scores["values"]), np.fromfile(bench.folder / "y0.bin", np.float32)) < 1e-5
    assert list(map(float, printed.split("scores: (2x10)\n")[1].splitlines()[0].split())) == scores["values"]


@pytest.mark.parametrize("flag", ["--onnx=absent.onnx", "--noSuchFlag", "--refit"])
def test_a_failure_ends_with_the_line_that_scripts_look_for(bench, flag):
    assert bench(flag, expect=2).stdout.splitlines()[-1].startswith("&&&& FAILED")


def test_a_value_that_asks_for_nothing_is_taken(bench):
    flags = ["--sparsity=disable", "--builderOptimizationLevel=-1", "--useDLACore=-1", "--idleTime=0"]
    result = bench.model(*flags, "--skipInference", "--json")
    assert "-select=measure" in result.json["build"]["route"] and "TensorRT" not in result.stderr


def test_warm_up_and_duration_are_least_times(bench):
    flags = ["--warmUp=100", "--duration=0.05", "--iterations=1", "--noDataTransfers", "--percentile=100"]
    report = bench.model(*flags, "--exportTimes=t.json", "--dumpProfile", "--json").json
    times, performance = json.loads((bench.folder / "t.json").read_text()), report["performance"]
    assert times[0]["startH2dMs"] >= 100
    assert performance["seconds"] >= 0.05
    assert performance["queries"] == len(times)
    assert performance["h2d_ms"]["max"] == 0
    assert performance["latency_ms"]["percentile(100%)"] == performance["latency_ms"]["max"]
    assert len(report["layers"]) == report["build"]["layer_count"]


def test_a_range_of_shapes_is_planned_for_the_optimal_one_and_run_on_another(bench):
    shapes = ["--minShapes=ima*:1x3x12x12", "--optShapes=image:0:4x3x12x12", "--maxShapes=*:8x3x12x12"]
    checked = [*pair(0, 0), "--accuracyThreshold=0", *QUICK, "--json"]
    assert bench.model(*shapes, *checked, "--saveEngine=e").json["performance"]["shapes"] == {
        "image:0": [2, 3, 12, 12]
    }
    assert bench.inspect("e")["shapes"] == [
        {"input": "image:0", "shape": [4, 3, 12, 12], "min": [1, 3, 12, 12], "max": [8, 3, 12, 12]}
    ]
    assert bench("--loadEngine=e", *QUICK, "--json").json["performance"]["shapes"]["image:0"][0] == 4
    assert "takes 1 to 8" in bench("--loadEngine=e", "--shapes=*:9x3x12x12", expect=2).stderr


def test_an_open_size_is_1_with_a_warning(bench):
    result = bench("--onnx=model.onnx", *QUICK, "--json")
    assert result.json["performance"]["shapes"] == {"image:0": [1, 3, 12, 12]}
    assert "taken to be 1x3x12x12" in result.stderr


def test_raw_files_of_several_types_reach_their_own_inputs(ridgeline, tmp_path):
    inputs = [
        helper.make_tensor_value_info("a,b", TensorProto.FLOAT16, ["n"]),
        helper.make_tensor_value_info("index", TensorProto.INT64, ["n"]),
        helper.make_tensor_value_info("scale", TensorProto.FLOAT16, []),
    ]
    nodes = [
        helper.make_node("Gather", ["a,b", "index"], ["c"]),
        helper.make_node("Mul", ["c", "scale"], ["y"]),
    ]
    save_model(tmp_path / "m.onnx", nodes, inputs, ["y"])
    for name, values in {"a 1": [1, 2, 3], "s": 2, "y": [6, 2, 4]}.items():
        np.array(values, np.float16).tofile(tmp_path / name)
    np.array([2, 0, 1], np.int64).tofile(tmp_path / "i:0")
    flags = ["--onnx=m.onnx", "--shapes=index:3, scale:", "--loadInputs=scale:s,'a,b':a 1,index:i:0"]
    flags += ["--loadRefOutputs=y:y", "--accuracyThreshold=0", "--device=cpu", "--json"]
    assert ridgeline("trtexec", *flags, *QUICK, cwd=tmp_path).json["accuracy_loss"] == {"y": 0}
    swept = ridgeline("trtexec", *flags, "--tuneBuildRoutes=-views=[on|off]", cwd=tmp_path).json
    assert swept["best"]["accuracy_loss"] == {"y": 0}


@pytest.mark.parametrize(
    ("size", "count"),
    [("64", 64 << 20), ("0.25M", 1 << 18), ("2G", 2 << 30), ("512B", 512), ("3MiB", 3 << 20)],
)
def test_a_pools_size_is_in_mebibytes_unless_it_has_a_unit(bench, size, count):
    built = bench.model(f"--memPoolSize=workspace:{size}", "--skipInference", "--json").json["build"]
    assert built["constraints"]["workspace"] == count


def test_a_precision_is_used_if_the_device_has_it(bench, device):
    def build(*flags):
        result = bench.model(*flags, "--noTF32", "--saveEngine=e", "--skipInference", device=device)
        engine = bench.inspect("e")
        return engine, {layer["precision"] for layer in engine["layers"]}, result.stderr

    engine, used, _ = build()
    assert used == {"fp32"}
    for precision in ("fp16", "bf16", "int8", "fp8"):
        _, used, warnings = build(f"--{precision}", pair(0, 0)[0])
        has = precision in engine["device"]["precisions"]
        assert (precision in used) == has
        assert (f"has no {precision}" in warnings) != has
    if "int8" not in engine["device"]["precisions"]:
        return
    assert "-precision=int8" in build("--best", pair(0, 0)[0])[0]["route"]
    _, used, warnings = build("--int8")
    assert used == {"fp32"}
    assert "left out of an engine that is saved" in warnings
    timed = bench.model("--int8", *QUICK, "--json", device=device)
    assert "-precision=int8" in timed.json["build"]["route"]
    assert "only for timing" in timed.stderr


def test_each_algorithm_gives_its_documented_loss(bench):
    bench.model("--saveEngine=e", "--skipInference")
    y, r = (np.fromfile(bench.folder / f"y{k}.bin", np.float32).astype(np.float64) for k in (0, 1))
    error = abs(y - r)
    losses = {
        "l0": np.mean(error > 0.001 + 0.05 * abs(r)),
        "l1": error.mean(),
        "l2": (error**2).mean(),
        "lInf": error.max(),
        "cos": 1 - y @ r / np.linalg.norm(y) / np.linalg.norm(r),
    }
    assert 0 < losses["l0"] < 1
    for algorithm, loss in losses.items():
        flags = [
            "--loadEngine=e",
            *pair(0, 1),
            f"--accuracyAlgorithm={algorithm}",
            "--atol=0.001",
            "--rtol=0.05",
        ]
        report = bench(*flags, f"--accuracyThreshold={1.01 * loss}", *QUICK, "--json").json
        assert report["accuracy_loss"] == {"scores": pytest.approx(loss, rel=1e-3)}
        assert "&&&& FAILED" in bench(*flags, f"--accuracyThreshold={0.99 * loss}", *QUICK, expect=3).stdout


@pytest.mark.parametrize("mode", ["--skipInference", TWO_KNOBS])
def test_one_wrong_pair_fails_and_leaves_the_engine_as_it_was(bench, mode):
    (bench.folder / "e").write_text(OLD_ENGINE)
    flags = [mode, "--accuracyThreshold=0", "--saveEngine=e", "--refPair=0", *pair(0, 0), "--refPair=1"]
    assert not bench.model(*flags, *pair(1, 0), "--json", expect=3).json["passed"]
    assert (bench.folder / "e").read_text() == OLD_ENGINE
    bench.model(*flags, *pair(1, 1))
    assert bench.inspect("e")["kind"] == "engine"


def test_a_sweep_records_saves_and_can_replay_each_iteration(bench, device):
    flags = ["--tuneBuildRoutes=-fuse_bias=[on|off] -fuse_conv_activation=[on|off] -in_place=off"]
    flags += ["--tuningSearch=full", "--noTF32"]
    listed = bench.model(*flags, "--dryRun", "--json", device=device).json["routes"]
    flags += ["--tuningCacheFile=c.jsonl", "--saveEngine=e", "--saveAllEngines", "--accuracyThreshold=0.1"]
    report = bench.model(*flags, *pair(0, 0), "--iterations=3", *QUICK, "--json", device=device).json

    header, *rows = cache_lines(bench.folder / "c.jsonl")
    assert (header["searching_algorithm"], header["accuracy_parameter"]["epsilon"]) == ("full", 0.1)
    assert rows == report["iterations"]
    assert len(listed) == 4
    assert [row["build_route"] for row in rows] == listed
    assert all(
        not row["crash"] and row["gpu_time"] > 0 and list(row["accuracy_loss"]) == ["scores"] for row in rows
    )
    files = bench.files()
    assert {name for name in files if ".iter" in name} == {f"e.iter{n}" for n in range(4)}
    assert files["e"] == files[f"e.iter{report['best']['iter']}"]
    assert report["performance"]["queries"] == 3

    counts = []
    for row in (rows[0], rows[3]):
        route = f"--setBuildRoute={row['build_route']}"
        replay = bench.model(route, "--noTF32", "--skipInference", "--json", device=device).json
        counts.append(replay["build"]["layer_count"])
        assert counts[-1] == len(bench.inspect(f"e.iter{row['iter']}")["layers"])
    assert counts[0] < counts[1]


def test_a_pinned_knob_holds_even_where_the_default_route_would_win(ridgeline, tmp_path):
    x = np.linspace(-3, 3, 256, dtype=np.float32)
    model = save_model(
        tmp_path / "m.onnx", [helper.make_node("Gelu", ["x"], ["y"])], {"x": x}, ["y"], opset=20
    )
    x.tofile(tmp_path / "x")
    reference_outputs(model, {"x": x})[0].tofile(tmp_path / "y")
    flags = ["trtexec", "--onnx=m.onnx", "--device=cpu", "--loadInputs=x:x", "--loadRefOutputs=y:y", "--json"]
    flags += ["--accuracyAlgorithm=lInf", "--accuracyThreshold=2e-5", "--tuningCacheFile=c", "--saveEngine=e"]

    ridgeline(*flags, "--tuneBuildRoutes=-gelu=tanh -views=[on|off]", cwd=tmp_path, expect=3)
    assert [row["status"] for row in cache_lines(tmp_path / "c")[1:]] == ["over_tolerance"] * 2
    assert not (tmp_path / "e").exists()
    best = ridgeline(*flags, "--tuneBuildRoutes=-gelu=[tanh|exact]", cwd=tmp_path).json["best"]
    assert "-gelu=exact" in best["build_route"]


def test_a_sweep_without_a_winner_replaces_the_cache_and_can_be_continued(bench):
    flags = [TWO_KNOBS, "--tuningCacheFile=c", "--accuracyThreshold=0"]
    bench.model(*flags, *pair(0, 0))
    bench.model(*flags, *pair(0, 1), "--tuningTimeOut=0", expect=3)
    bench.ridgeline("trtexec", "--continue", "--tuningCacheFile=c", cwd=bench.folder, expect=3)
    assert [row["status"] for row in cache_lines(bench.folder / "c")[1:]] == ["over_tolerance"] * 2
    assert {name for name in bench.files() if name.startswith("c")} == {"c", "c.study"}


def test_a_time_out_finishes_its_iteration_and_continue_goes_on_from_any_folder(bench):
    routes = bench.folder / "routes.txt"
    routes.write_bytes(b"\xef\xbb\xbf-fuse_bias=[on|off]\r\n-fuse_conv_activation=[on|off]\r\n")
    cache = bench.folder / "c.jsonl"
    flags = ["--tuneBuildRouteFile=routes.txt", "--tuningCacheFile=c.jsonl", "--saveEngine=e"]
    assert not bench.model(*flags, "--tuningTimeOut=0", "--json").json["finished"]
    routes.unlink()
    for count in (1, 2):
        before = [row["trial"] for row in cache_lines(cache)[1:]]
        assert len(before) == count
        (bench.folder / "e").unlink()
        bench.ridgeline("trtexec", "--continue", "--tuningCacheFile=../c.jsonl", cwd=bench.folder / "data")
        assert [row["trial"] for row in cache_lines(cache)[1:-1]] == before
    assert bench.inspect("e")["kind"] == "engine"


def test_a_killed_sweep_has_its_iterations_in_the_cache_and_repeats_none(bench):
    cache = bench.folder / "c.jsonl"
    routes = "--tuneBuildRoutes=-fuse_bias=* -fuse_conv_activation=* -in_place=* -arena_alignment=*"
    flags = ["trtexec", "--onnx=model.onnx", "--device=cpu", routes, "--tuningSearch=full"]
    scratch = {"TMPDIR": str(bench.folder)}
    with bench.ridgeline.start(
        *flags, f"--tuningCacheFile={cache}", cwd=bench.folder, env=scratch
    ) as process:
        while process.poll() is None and (not cache.exists() or cache.read_text().count("\n") < 3):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    before = [row["trial"] for row in cache_lines(cache)[1:]]
    assert 2 <= len(before) < 16

    assert bench.ridgeline("trtexec", "--continue", f"--tuningCacheFile={cache}", "--json").json["finished"]
    rows = cache_lines(cache)[1:]
    assert [row["trial"] for row in rows[: len(before)]] == before
    assert len({row["build_route"] for row in rows}) == len(rows) == 16


MODEL = "--onnx=model.onnx --shapes=*:2x3x12x12 --saveEngine=e"
SWEEP = f"{MODEL} --tuneBuildRoutes=-views=* --tuningCacheFile=theirs.jsonl"
CHECK = "--loadRefOutputs=scores:y0.bin --accuracyThreshold=1"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (f"{MODEL} --useDLACore=0", ["only TensorRT has --useDLACore", "--device"]),
        (f"{MODEL} --calib=table", ["only TensorRT has --calib", "--loadInputs", "tune --data"]),
        (f"{MODEL} --sparsity=enable", ["only TensorRT has --sparsity"]),
        (f"{MODEL} --inputIOFormats=fp16:chw", ["'image:0' as fp16", "has it as fp32"]),
        (f"{MODEL} --outputIOFormats=fp32:chw32", ["'scores'", "the one format here is chw"]),
        (f"{MODEL} --inputIOFormats=chw,chw", ["2 formats", "1 tensors"]),
        (f"{MODEL} --includeDataTransfers --noDataTransfers", ["only one of"]),
        (f"{MODEL} --infStreams=0", ["--infStreams '0'"]),
        (f"{MODEL} --exportProfile=x0.bin", ["would replace it"]),
        (f"{MODEL} --refit", ["only TensorRT has --refit"]),
        (f"{MODEL} --memPoolSize=workspace:1,dlaSRAM:1", ["only TensorRT has the pool 'dlaSRAM'"]),
        (f"{MODEL} --setBuildRoute=-match_ragged_mha=on", ["only TensorRT has the knob", "-fuse_attention"]),
        (f"{MODEL} --tuneBuildRoutes=-cask_fusion:num_tactics=[10|20]", ["only TensorRT", "-select"]),
        (f"{SWEEP} --tuningSearch=mixed-fast", ["only TensorRT", "nearest is mixed"]),
        ("--helpBuildRoute=copy_ppg", ["only TensorRT", "-fuse_pointwise"]),
        ("--loadEngine=theirs.plan", ["is a TensorRT engine", "--onnx"]),
        ("--loadEngine=wrapped.plan", ["is a TensorRT engine"]),
        (f"{MODEL} --timingCacheFile=theirs.plan", ["TensorRT", "a new file"]),
        ("--continue --tuningCacheFile=theirs.jsonl", ["tuning cache of TensorRT's"]),
        ("--continue --tuningCacheFile=x0.bin", ["not a tuning cache"]),
        ("--continue --tuningCacheFile=theirs.jsonl --onnx=model.onnx", ["Leave out --onnx"]),
        ("--continue", ["--tuningCacheFile"]),
        ("--helpBuildRoute=vews", ["Did you mean 'views'"]),
        ("--fp16", ["--onnx", "--loadEngine"]),
        ("--loadEngine=x0.bin", ["not a Ridgeline engine"]),
        (f"{MODEL} --fp16=0", ["takes no value"]),
        (f"{MODEL} --saveEngine=f", ["both 'e' and 'f'"]),
        (f"{MODEL} --iterations=many", ["--iterations 'many'"]),
        (f"{MODEL} --stronglyTyped --best", ["--stronglyTyped", "--best"]),
        (f"{MODEL} --maxShapes=*:4x3x12x12", ["all three"]),
        (f"{MODEL} --optShapes=*:4x3x12x12", ["only 4", "--minShapes"]),
        (f"{MODEL} --optShapes=imag:4x3x12x12", ["Did you mean 'image:0'"]),
        (f"{MODEL} --optShapes=*:4x3x12", ["--optShapes makes input 'image:0' 4x3x12"]),
        (f"{MODEL} --setBuildRoute=-views=[on|off]", ["--tuneBuildRoutes"]),
        (f"{MODEL} --dryRun", ["--dryRun needs --tuneBuildRoutes"]),
        (f"{MODEL} --loadInputs=*:y0.bin", ["'y0.bin' holds 80 bytes", "takes 3456"]),
        (f"{MODEL} --loadInputs=x0.bin", ["image:0:x0.bin"]),
        (f"{MODEL} --loadInputs=*:x0.bin --exportTimes=x0.bin", ["two files"]),
        (f"{MODEL} --loadInputs=*:x0.bin --loadRefOutputs=scores:y0.bin", ["--accuracyThreshold"]),
        (f"{MODEL} {CHECK}", ["'image:0' has no file"]),
        (f"{MODEL} --loadInputs=*:x0.bin --refPair=0 {CHECK}", ["before the first --refPair"]),
        (
            f"{SWEEP} --refPair=0 --loadInputs=*:x0.bin {CHECK} --refPair=1 --loadInputs=*:x1.bin",
            ["other outputs"],
        ),
        (f"{SWEEP} --loadInputs=*:x0.bin --loadRefOutputs=scores:x0.bin --accuracyThreshold=1", ["takes 80"]),
        (f"{SWEEP} --tuneBuildRouteFile=routes.txt", ["only one of"]),
        (f"{SWEEP} --tuningSearch=mixed --dryRun", ["cannot list"]),
        ("--onnx=model.onnx --tuneBuildRoutes=-views=* --saveAllEngines", ["needs --saveEngine"]),
    ],
)
def test_bad_input_and_what_only_tensorrt_has_are_named_and_change_no_file(bench, flags, words):
    (bench.folder / "theirs.plan").write_bytes(b"ftrt" + bytes(60))
    (bench.folder / "wrapped.plan").write_bytes(b"\x02\0\0\0{}ftrt" + bytes(60))
    (bench.folder / "theirs.jsonl").write_text(
        '{"argv": ["./trtexec"], "tuning_expr": "-copy_ppg=[on|off]"}\n'
    )
    before = bench.files()
    message = bench.ridgeline("trtexec", *flags.split(), "--json", cwd=bench.folder, expect=2).json["error"]
    assert all(word in message for word in words), message
    assert bench.files() == before


def test_a_harmless_flag_of_tensorrts_is_noted_and_passed_over(bench):
    result = bench.model("--useCudaGraph", "--avgRuns=100", "--threads", "--skipInference")
    assert "Only TensorRT has --useCudaGraph" in result.stderr
    assert "Only TensorRT has --avgRuns" in result.stderr
