"""Fixtures of the end-to-end tests. Their plain helpers are in cli/harness.py."""

from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from harness import Ridgeline, save_model

BUILT = Path(__file__).resolve().parents[1] / "build/bin/ridgeline"


def pytest_addoption(parser):
    parser.addoption("--ridgeline", type=Path, default=BUILT, metavar="PATH", help="the executable to test")
    parser.addoption("--effort", type=int, default=1, metavar="N", help="multiplies the seeded random tests")
    parser.addoption("--fuzz", type=int, default=0, metavar="SECONDS", help="for each target of tests/fuzz")


@pytest.fixture(scope="session")
def effort(pytestconfig):
    return pytestconfig.getoption("--effort")


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """Keeps all tests out of the user's own caches."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder


@pytest.fixture(scope="session")
def ridgeline(pytestconfig, cache_home):
    """The executable under test."""
    path = pytestconfig.getoption("--ridgeline").absolute()
    if not path.is_file():
        pytest.fail(f"{path} does not exist. Run ./dev build, or pass --ridgeline=PATH.", pytrace=False)
    return Ridgeline(path, {"XDG_CACHE_HOME": str(cache_home)})


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, ridgeline, tmp_path_factory):
    """Each device in turn. One that cannot be opened is skipped, with the executable's own reason."""
    name = request.param
    folder = tmp_path_factory.mktemp("probe")
    nodes = [helper.make_node("Relu", ["x"], ["y"])]
    model = save_model(folder / "model.onnx", nodes, {"x": np.zeros(4, np.float32)}, ["y"])
    result = ridgeline("build", model, "-o", folder / "engine", "--device", name, expect=None)
    # A bundle may lack the CPU back end, but a checkout's build never does.
    may_be_absent = name != "cpu" or ridgeline.path != BUILT
    if result.code == 2 and may_be_absent and name in result.stderr.lower():
        pytest.skip(f"no {name} device: {result.stderr.strip()}")
    assert result.code == 0, result.stderr
    return name
