"""Engines in a real Triton Inference Server, on loopback."""

import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
import urllib.error
import urllib.request
import venv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto
from onnx.helper import make_node, make_tensor_value_info

import ridgeline
from harness import rel_l2, save_model
from ridgeline.triton import write_model
from tools import deps
from tools.shell import BUILD, ROOT

CLIENT = ROOT / "examples/triton_client.py"
infer = runpy.run_path(str(CLIENT))["infer"]
ODD_NAME = 'é "x"'


@pytest.fixture(scope="module")
def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="module")
def repository(tmp_path_factory, minilm, device):
    folder = tmp_path_factory.mktemp("triton")
    ridgeline.build(minilm, folder / "minilm.engine", device=device, quiet=True)
    command = [sys.executable, "-m", "ridgeline.triton", folder / "minilm.engine", folder / "models"]
    env = {**os.environ, "PYTHONPATH": str(BUILD / "package")}
    assert b"batches of up to 32" in subprocess.check_output([*command, "--delay-us=20000"], env=env)

    def add(name, nodes, inputs, weights=None, **options):
        model = save_model(folder / f"{name}.onnx", nodes, inputs, ["y"], weights)
        engine = ridgeline.build(model, folder / f"{name}.engine", device=device, quiet=True)
        write_model(engine.path, folder / "models", **options)

    ids = make_tensor_value_info("ids", TensorProto.INT64, ["n"])
    squares = {"table": np.arange(10, dtype=np.float32) ** 2}
    # It waits for a full batch.
    add(
        "squares", [make_node("Gather", ["table", "ids"], ["y"])], [ids], squares, max_batch=4, delay_us=10**7
    )
    nodes = [make_node("Mul", [ODD_NAME, "k"], ["z"]), make_node("ReduceSum", ["z"], ["y"], keepdims=0)]
    mask = make_tensor_value_info("mask", TensorProto.BOOL, ["batch", "length"])
    add("not", [make_node("Not", ["mask"], ["y"])], [mask])
    add("sum", nodes, {ODD_NAME: np.zeros((2, 3), np.float32), "k": np.float32(0)})
    return folder / "models"


@pytest.fixture(scope="module")
def server(repository):
    """The URL below which its models lie."""
    home = deps.triton()
    # The wheel has the back end's helper program for each Python, but not in its place.
    stub = "triton_python_backend_stub"
    shutil.copy(
        home / f"python_backend_stubs/3.{sys.version_info.minor}" / stub, home / "backends/python" / stub
    )
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    flags = [
        f"--model-repository={repository}",
        f"--backend-directory={home / 'backends'}",
        f"--http-port={port}",
    ]
    flags += ["--http-address=127.0.0.1", "--allow-grpc=false", "--allow-metrics=false"]
    # The server takes the packages of the first Python on PATH, and does not read PYTHONPATH.
    packages = repository.with_name("env")
    venv.create(packages)
    [site] = packages.glob("lib/*/site-packages")
    (site / "ours.pth").write_text(f"{BUILD / 'package'}\n{sysconfig.get_path('purelib')}\n")
    env = {**os.environ, "PATH": f"{packages / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    url, log = f"http://127.0.0.1:{port}/v2", repository.with_name("log")
    with (
        pytest.MonkeyPatch.context() as patch,
        log.open("w") as output,
        subprocess.Popen(
            [home / "bin/tritonserver", *flags], env=env, stdout=output, stderr=output
        ) as process,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        try:
            deadline = time.monotonic() + 120
            while "Started HTTPService" not in log.read_text(errors="replace"):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")
                time.sleep(0.1)
            yield f"{url}/models"
        finally:
            process.terminate()


def batches_of(model_url):
    """How many rows it has answered, and in how many batches."""
    with urllib.request.urlopen(f"{model_url}/stats") as response:
        [stats] = json.load(response)["model_stats"]
    return stats["inference_count"], stats["execution_count"]


def test_minilm_answers_eight_clients_at_once(server, minilm):
    reference = onnxruntime.InferenceSession(minilm, providers=["CPUExecutionProvider"])

    def client(seed):
        rng = np.random.default_rng(seed)
        for _ in range(6):
            ids = rng.integers(1000, 30000, (rng.integers(1, 3), rng.choice([5, 9, 17])))
            feed = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            got = infer(f"{server}/minilm", feed)["last_hidden_state"]
            assert rel_l2(got, reference.run(None, feed)[0]) < 1e-4

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(8)))
    assert batches_of(f"{server}/minilm")[1] < 8 * 6


def test_a_bad_request_fails_alone_in_its_batch(server):
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(infer, f"{server}/squares", {"ids": np.array([[k]])}) for k in (3, 99, 5, 7)]
    error = calls.pop(1).exception()
    assert isinstance(error, urllib.error.HTTPError) and error.code == 400 and b"out of range" in error.read()
    assert [call.result()["y"].tolist() for call in calls] == [[[9]], [[25]], [[49]]]


def test_scalars_and_odd_names_reach_a_model_without_batching(server, tmp_path):
    feed = {ODD_NAME: np.ones((2, 3), np.float32), "k": np.float32([2])}
    assert infer(f"{server}/sum", feed)["y"].tolist() == [12]
    np.savez(tmp_path / "sample.npz", **feed)
    printed = subprocess.check_output([sys.executable, CLIENT, f"{server}/sum", tmp_path / "sample.npz"])
    assert printed == b"y: (1,)\n"


def test_booleans_and_empty_tensors_pass(server):
    assert infer(f"{server}/not", {"mask": np.array([[True, False]])})["y"].tolist() == [[False, True]]
    assert infer(f"{server}/not", {"mask": np.zeros((2, 0), bool)})["y"].shape == (2, 0)
