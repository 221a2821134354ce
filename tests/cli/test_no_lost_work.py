"""Commands that could replace something that the user wants to keep."""

import contextlib
import signal
import sqlite3

import numpy as np
import pytest

from harness import save_samples
from small_models import conv_net

QUICK = ["--tolerance", 0.01, "--routes=-fuse_conv_activation=*"]


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return conv_net(tmp_path_factory.mktemp("net"))


@pytest.fixture
def tune(net, device, tmp_path):
    return ["tune", net.model, "-o", tmp_path / "engine", "--data", net.data, "--device", device]


def stop_after_a_trial(ridgeline, arguments, how):
    endless = [
        "--tolerance",
        0.01,
        "--search",
        "full",
        "--routes=-select=* -conv_layout=* -node_order=* -views=* -memory_reuse=*",
    ]
    with ridgeline.start(*arguments, *endless) as process:
        next(line for line in process.stderr if "] trial " in line)
        process.send_signal(how)
        said = process.communicate(timeout=60)[1]
    return process.returncode, said


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_repeat_leaves_the_finished_study_and_engine(ridgeline, tune, tmp_path, how):
    ridgeline(*tune, *QUICK)
    files = [tmp_path / "engine", tmp_path / "engine.study"]
    before = [file.read_bytes() for file in files]
    code, said = stop_after_a_trial(ridgeline, tune, how)
    assert code == -how and "left as it was" in said
    assert [file.read_bytes() for file in files] == before
    ridgeline("pick", tmp_path / "engine.study.failed", "-o", tmp_path / "partial")


def test_an_interrupted_tune_with_another_study_leaves_a_tuned_engine(ridgeline, tune, tmp_path):
    # The later searches never try the route that is made to win here.
    study = tmp_path / "engine.study"
    ridgeline(*tune, *QUICK)
    with contextlib.closing(sqlite3.connect(study)) as rows:
        rows.executescript(
            "UPDATE trials SET relative = 0.1, noise = 0.01 WHERE id = 2; DELETE FROM finalists"
        )
    assert ridgeline("pick", study, "-o", tmp_path / "engine", "--json").json["winner"]["id"] == 2
    before = (tmp_path / "engine").read_bytes()
    for resume in ([], ["--resume"]):
        stop_after_a_trial(ridgeline, [*tune, "--study", tmp_path / "other", *resume], signal.SIGINT)
        assert (tmp_path / "engine").read_bytes() == before
    assert ridgeline("inspect", tmp_path / "other", "--json").json["ending"] == "interrupted"


def test_a_finished_study_outlasts_a_killed_repeat_and_an_interrupted_one(ridgeline, tune, tmp_path):
    ridgeline(*tune, *QUICK)
    before = (tmp_path / "engine.study").read_bytes()
    for how in (signal.SIGKILL, signal.SIGKILL, signal.SIGINT):
        stop_after_a_trial(ridgeline, tune, how)
    assert (tmp_path / "engine.study").read_bytes() == before


@pytest.mark.parametrize("flag", ["-o", "--study", "--save-plan", "--report", "--timing-cache"])
def test_tune_replaces_no_file_of_another_kind(ridgeline, tune, tmp_path, flag):
    precious = tmp_path / "notes"
    precious.write_text('{"my": "work"}')
    arguments = (
        [precious if word == tmp_path / "engine" else word for word in tune]
        if flag == "-o"
        else [*tune, flag, precious]
    )
    assert "would replace it" in ridgeline(*arguments, *QUICK, expect=2).stderr
    assert precious.read_text() == '{"my": "work"}'


def test_our_own_files_are_not_taken_for_each_other(ridgeline, net, tune, tmp_path):
    engine, study, plan = (tmp_path / name for name in ("engine", "engine.study", "plan"))
    ridgeline(*tune, *QUICK, "--save-plan", plan)
    before = [file.read_bytes() for file in (engine, study, plan)]
    build = ["build", net.model, "--data", net.data]
    for arguments in (
        [*build, "-o", study],
        [*build, "-o", tmp_path / "new", "--save-plan", engine],
        ["pick", study, "-o", plan],
        ["report", study, "-o", plan],
        ["bench", engine, "--trace", plan],
        ["profile-device", "--fresh", "-o", study],
    ):
        assert "would replace it" in ridgeline(*arguments, expect=2).stderr
    assert [file.read_bytes() for file in (engine, study, plan)] == before
    (tmp_path / "empty").touch()
    ridgeline(*build, "-o", tmp_path / "empty", "--save-plan", plan)


def test_a_run_replaces_all_of_an_earlier_runs_outputs_and_nothing_else(ridgeline, net, device, tmp_path):
    engine, out = tmp_path / "engine", tmp_path / "out"
    ridgeline("build", net.model, "-o", engine, "--data", net.data, "--device", device)
    ridgeline(
        "run",
        engine,
        "--data",
        save_samples(tmp_path / "three", [*net.samples, net.samples[0]]),
        "--out",
        out,
    )
    (out / "sample_1/mine.txt").write_text("kept")
    np.save(out / "sample_0/output_2.npy", 0)  # as from a model of three outputs
    for folder in ("golden", ".ridgeline-0.run"):  # the user's copy, and what a killed run leaves
        (out / folder).mkdir()
        np.save(out / folder / "output_0.npy", 0)
    ridgeline("run", engine, "--data", net.data / "sample_0.npz", "--out", out)
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*")) == [
        ".ridgeline-samples",
        "golden",
        "golden/output_0.npy",
        "outputs.json",
        "sample_0",
        "sample_0/output_0.npy",
        "sample_0/output_1.npy",
        "sample_1",
        "sample_1/mine.txt",
    ]
