"""The Python package beside signals, forks and files that change."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import ridgeline as rl
from harness import reference_outputs, rel_l2
from ray_cluster import descendants, wait_until
from ridgeline import _native
from small_models import conv_net, token_net
from test_tune import is_running

ROUTES = {"routes": "-fuse_conv_activation=*", "search": "full", "quiet": True}
RANGE = {"max_shapes": {"image:0": (64, 3, 12, 12)}}


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return conv_net(tmp_path_factory.mktemp("net"))


def images(count):
    return np.random.default_rng(count).normal(size=(count, 3, 12, 12)).astype(np.float32)


def is_right(engine, net, count):
    return (
        rel_l2(engine(images(count))[1], reference_outputs(net.model, {"image:0": images(count)})[1]) < 1e-5
    )


@pytest.mark.parametrize("cut_short", [False, True])
def test_an_open_engine_outlives_a_copy_over_its_file(net, device, tmp_path, cut_short):
    other = conv_net(tmp_path / "other", seed=1)
    rl.build(other.model, tmp_path / "theirs", device=device, **RANGE)
    engine = rl.build(net.model, tmp_path / "ours", device=device, **RANGE)
    shutil.copyfile(os.devnull if cut_short else tmp_path / "theirs", tmp_path / "ours")
    assert all(is_right(engine, net, count) for count in (1, 3, 17))
    with pytest.raises(rl.InputError, match="overwritten"):
        engine.save(tmp_path / "saved")


def test_saving_replaces_no_file_of_another_kind(net, device, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(rl.InputError, match="would be replaced"):
        rl.build(net.model, data=net.data, device=device).save(tmp_path / "notes")


def test_a_bad_index_is_an_input_error_and_the_engine_goes_on(device, tmp_path):
    model = token_net(tmp_path)
    engine, good = rl.build(model, device=device, max_shapes={"ids": (1, 8)}), np.array([[1, 2, 3]])
    for _ in range(3):
        with pytest.raises(rl.InputError, match="lookup"):
            engine(np.array([[1, 99, 3]]))
        assert rel_l2(engine(good), reference_outputs(model, {"ids": good})[0]) < 1e-5


def test_failures_are_raised_though_sigchld_is_ignored(net, device, tmp_path):
    flags = {"data": net.data, "device": device}
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert rl.tune(net.model, tmp_path / "engine", tolerance=0.01, **flags, **ROUTES).study.winner
        with pytest.raises(rl.InputError, match="no_such"):
            rl.build(net.model, tmp_path / "engine", route="-no_such=1", **flags)
        with pytest.raises(rl.NoEligibleRoute):
            rl.tune(net.model, tmp_path / "engine", tolerance=0.01, max_latency=1e-9, **flags, **ROUTES)
    finally:
        signal.signal(signal.SIGCHLD, before)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_that_is_forked_while_a_shape_is_planned_can_plan_its_own(net, device):
    if device != "cpu":
        pytest.skip("CUDA does not survive a fork")
    engine, done = rl.build(net.model, device=device, **RANGE), threading.Event()

    def plan():
        while not done.is_set():
            for count in range(1, 40):
                engine(images(count))

    wanted = reference_outputs(net.model, {"image:0": images(50)})[1]
    planner = threading.Thread(target=plan)
    planner.start()
    try:
        for _ in range(10):
            time.sleep(0.01)
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(20)
                os._exit(0 if rel_l2(engine(images(50))[1], wanted) < 1e-5 else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        planner.join()


def is_locked(path):
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_caller_and_its_trials_stay(net, device, tmp_path, how):
    knobs = "select conv_layout node_order views memory_reuse pointwise_limit concat_views patch_conv"
    routes = " ".join(f"-{knob}=*" for knob in knobs.split())
    program = f"""if True:
        import ridgeline, sys
        model, engine, data, device = sys.argv[1:]
        options = dict(search="full", routes={routes!r}, budget=600, quiet=True)
        ridgeline.tune(model, engine, data=data, device=device, tolerance=1, **options)
    """
    command = [sys.executable, "-c", program, net.model, tmp_path / "engine", net.data, device]
    with subprocess.Popen(
        command, env={**os.environ, "PYTHONPATH": str(Path(rl.__file__).parents[1])}
    ) as caller:
        while not (tmp_path / "engine.study").exists():
            assert caller.poll() is None
            time.sleep(0.01)
        [worker] = descendants(caller.pid)
        caller.send_signal(how)
    wait_until(lambda: not is_running(worker), 30)
    assert not is_locked(tmp_path / "engine.study.lock")
    assert rl.Study(tmp_path / "engine.study").trials


def test_nvidias_wheels_are_found_by_the_package_and_by_rays_workers(tmp_path, monkeypatch):
    folder = tmp_path / "nvidia/cu13/lib"
    folder.mkdir(parents=True)
    for name in ("libnvrtc.so.13", "libnvrtc-builtins.so.13.0", "libnvrtc-builtins.alt.so.13.0"):
        (folder / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    ours = [path.name for path in _native.nvidia_libraries() if path.parent == folder]
    assert ours == ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"]

    from ridgeline.cluster.__main__ import worker_environment

    assert worker_environment()["LD_LIBRARY_PATH"].split(":")[0] == str(folder)
