"""A machine that lets a command down: the message names the cause, and what was finished is kept."""

import fcntl
import os
import re
import shutil
import sqlite3
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from harness import load_outputs, save_model, save_samples
from small_models import conv_net
from test_tune import MANY, ONE, Job

# Room for the libraries and the threads, and not for these tests' tensors.
SCARCE_MEMORY = ("prlimit", f"--as={4 << 30}")


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def job(ridgeline, tmp_path):
    return Job(ridgeline, tmp_path)


def test_a_full_disk_leaves_the_engine_and_the_outputs(ridgeline, job):
    build = ["build", job.model, "-o", job.engine, "--device", "cpu", "--data", job.data]
    run = ["run", job.engine, "--data", job.data, "--out", job.folder / "outputs"]
    ridgeline(*build)
    ridgeline(*run)
    for command, folder in ((build, job.engine.parent), (run, job.folder / "outputs")):
        before = files(folder)
        message = ridgeline.under("prlimit", "--fsize=4096")(*command, expect=2).stderr
        assert f"cannot write '{folder}/" in message
        assert "has room" in message
        assert files(folder) == before


def test_a_disk_that_fills_during_a_search_loses_no_trial(ridgeline, job):
    job.tune(MANY, "--search", "full")
    room = job.study.stat().st_size - 4096
    for path in (job.engine, job.study):
        path.unlink()
    search = job.arguments(MANY, "--search", "full", "--resume")
    message = ridgeline.under("prlimit", f"--fsize={room}")(*search, expect=2).stderr
    assert re.search(r"cannot (use|write) '.*engine\.study.*room", message), message
    announced = set(map(int, re.findall(r"\] trial (\d+):", message)))
    kept = {trial["id"]: trial["measured_latency_ms"] for trial in job.trials()}
    assert announced and announced <= kept.keys()
    after = ridgeline(*search, "--json").json["trials"]
    assert kept.items() <= {trial["id"]: trial["measured_latency_ms"] for trial in after}.items()
    assert len(after) == 12


def test_a_full_standard_output_is_an_error(ridgeline):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [ridgeline.path, "knobs", "--json"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 2
    assert "standard output" in done.stderr


def test_a_read_only_folder_is_named_and_can_still_be_read(ridgeline, job):
    job.tune(ONE)
    folder, before = job.engine.parent, job.files()
    user = ridgeline.under("setpriv", "--bounding-set=-dac_override") if os.getuid() == 0 else ridgeline
    for path in (job.engine, job.study, folder):
        path.chmod(0o555)
    if subprocess.run([*user.launcher, "sh", "-c", '! mkdir "$0"/probe', folder]).returncode != 0:
        pytest.skip("this user may write anywhere")
    build = ["build", job.model, "--device", "cpu", "--data", job.data]
    elsewhere = job.folder / "engine"
    for command in (
        [*build, "-o", job.engine],
        [*build, "-o", elsewhere, "--select", "measure", "--timing-cache", folder / "timings"],
        job.arguments(ONE),
        job.arguments(ONE, "--resume"),
        ["run", job.engine, "--data", job.data, "--out", folder / "outputs"],
    ):
        message = user(*command, expect=2).stderr
        assert str(folder) in message
        assert "Permission denied" in message
    user(*build, "-o", elsewhere, env={"XDG_CACHE_HOME": str(folder)})
    user("bench", job.engine, "--seconds", 0)
    user("pick", job.study, "-o", elsewhere)
    assert elsewhere.read_bytes() == before["engine"]
    assert job.files() == before


def test_an_engine_that_no_memory_holds_is_refused(ridgeline, device, tmp_path):
    inputs = {"x": np.ones((1 << 18, 1), np.float32), "z": np.ones(1 << 18, np.float32)}
    model = save_model(tmp_path / "model.onnx", [helper.make_node("Add", ["x", "z"], ["y"])], inputs, ["y"])
    flags = [
        "-o",
        tmp_path / "engine",
        "--device",
        device,
        "--data",
        save_samples(tmp_path / "data", [inputs]),
    ]
    limited = ridgeline.under(*SCARCE_MEMORY) if device == "cpu" else ridgeline
    assert "memory" in limited("tune", model, *flags, "--tolerance", 1, expect=2).stderr
    assert not (tmp_path / "engine").exists()


def test_a_route_that_runs_out_of_memory_costs_one_trial(ridgeline, device, tmp_path):
    """A view of 256 GiB costs nothing, until the route copies it."""
    nodes = [
        helper.make_node("Expand", ["x", "shape"], ["wide"]),
        helper.make_node("Slice", ["wide", "start", "end"], ["y"]),
    ]
    inputs = {"x": np.arange(1024, dtype=np.float32)}
    model = save_model(
        tmp_path / "model.onnx", nodes, inputs, ["y"], {"shape": [1 << 26, 1024], "start": [5], "end": [9]}
    )
    flags = [
        "-o",
        tmp_path / "engine",
        "--device",
        device,
        "--data",
        save_samples(tmp_path / "data", [inputs]),
    ]
    search = ["--tolerance", 0, "--search", "fast", "--routes=-views=* -arena_alignment=*", "--json"]
    limited = ridgeline.under(*SCARCE_MEMORY) if device == "cpu" else ridgeline
    trials = limited("tune", model, *flags, *search, "--threads", 2).json["trials"]
    assert sorted(trial["status"] for trial in trials) == ["eligible", "eligible", "out_of_memory"]


def test_a_missing_gpu_is_named_and_the_cpu_takes_over_unless_it_was_asked_for(ridgeline, job):
    build, hidden = ["build", job.model, "-o", job.engine, "--data", job.data], {"CUDA_VISIBLE_DEVICES": ""}
    for command in ([*build, "--device", "cuda"], job.arguments(device="cuda")):
        assert re.search("driver|GPU|CUDA", ridgeline(*command, env=hidden, expect=2).stderr)
        assert job.files() == {}
    assert "No GPU is usable" in ridgeline(*build, env=hidden).stderr


def test_a_missing_library_is_named(ridgeline, job):
    """A copy of the CPU back end asks for a release of oneDNN that is nowhere."""
    home = job.folder / "installed/lib"
    libraries = ridgeline.path.parents[1] / "lib"
    if not (libraries / "libridgeline_cpu.so").exists():
        pytest.skip("there is no CPU back end")
    home.mkdir(parents=True)
    base, back_end = "libridgeline_base.so", "libridgeline_cpu.so"
    shutil.copy(libraries / base, home)
    (home / back_end).write_bytes(
        (libraries / back_end).read_bytes().replace(b"libdnnl.so.3", b"libdnnl.so.0")
    )
    beside_it = {"LD_PRELOAD": str(home / base)}
    assert "ridgeline-worker' is missing" in ridgeline(*job.arguments(), env=beside_it, expect=2).stderr
    home.with_name("bin").symlink_to(ridgeline.path.parent)
    for command in (
        ["build", job.model, "-o", job.engine, "--data", job.data, "--device", "cpu"],
        job.arguments(),
    ):
        assert "libdnnl.so.0" in ridgeline(*command, env=beside_it, expect=2).stderr
        assert job.files() == {}


def test_two_builds_share_one_timing_cache(ridgeline, device, tmp_path):
    net, cache = conv_net(tmp_path), tmp_path / "timings"
    flags = ["--device", device, "--threads", 1, "--select", "measure", "--timing-cache", cache]

    def start(batch):
        return ridgeline.start(
            "build", net.model, "-o", tmp_path / "engine", "--shape", f"image:0:{batch}x3x12x12", *flags
        )

    def rows():
        return sorted(sqlite3.connect(cache).execute("select * from timings"))

    for process in [start(1), start(2), start(2)]:
        assert process.wait() == 0, process.communicate()[1]
    shared = rows()
    for batch in (1, 2):
        assert start(batch).wait() == 0
    assert shared and rows() == shared


def test_what_a_killed_writer_left_is_removed_and_a_living_ones_is_not(ridgeline, job):
    abandoned, in_use = (job.engine.with_name(f".ridgeline-0000000{k}.part") for k in (0, 1))
    abandoned.write_text("half an engine")
    in_use.write_text("half an engine")
    with in_use.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        ridgeline("build", job.model, "-o", job.engine, "--device", "cpu", "--data", job.data)
    assert set(job.files()) == {"engine", in_use.name}


def test_weights_past_2_gib(ridgeline, device, tmp_path):
    """One table is that large, and the next weight lies behind it. The file is sparse."""
    rows, width = 530_000, 1024
    stored = np.memmap(tmp_path / "weights.bin", np.float32, "w+", shape=(rows + 1, width))
    picks = np.array([0, 1 << 19, rows - 1])
    stored[[*picks, rows]] = np.random.default_rng(0).standard_normal((4, width))
    stored.flush()
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["h"]),
        helper.make_node("Add", ["h", "bias"], ["y"]),
    ]
    model = onnx.load(save_model(tmp_path / "model.onnx", nodes, {"ids": picks}, ["y"]))
    for name, shape, first_row in (("table", [rows, width], 0), ("bias", [width], rows)):
        weight = model.graph.initializer.add(name=name, dims=shape, data_type=TensorProto.FLOAT)
        weight.data_location = TensorProto.EXTERNAL
        place = {"location": "weights.bin", "offset": 4 * width * first_row, "length": 4 * np.prod(shape)}
        for key, value in place.items():
            weight.external_data.add(key=key, value=str(value))
    onnx.save(model, tmp_path / "model.onnx")
    engine = tmp_path / "engine"
    try:
        ridgeline("build", tmp_path / "model.onnx", "-o", engine, "--device", device)
        assert engine.stat().st_size > 1 << 31
        ridgeline(
            "run", engine, "--data", save_samples(tmp_path / "data", [{"ids": picks}]), "--out", tmp_path
        )
    finally:
        engine.unlink(missing_ok=True)
    assert np.array_equal(load_outputs(tmp_path)[0], stored[picks] + stored[rows])
