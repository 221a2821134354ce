"""The heuristic's rankings, and its databases."""

import json
import shutil
from pathlib import Path

import pytest

from small_models import conv_net
from text_models import write_model

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/database/v1"


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    example = conv_net(tmp_path_factory.mktemp("net"))
    return [example.model, "--data", example.data]


@pytest.fixture(scope="module")
def database(ridgeline, device, tmp_path_factory):
    budget = 15 if device == "cuda" else 3  # a GPU's kernels must be compiled first
    path = tmp_path_factory.mktemp("database") / "mine.jsonl"
    made = ridgeline(
        "profile-device", "--device", device, "--budget", budget, "--fresh", "-o", path, "--json"
    ).json
    assert made["new_problems"] == made["problems"] == sum(made["families"].values()) > 0
    return path


def rankings(document):
    return [[(c["tactic"], c["predicted_ms"]) for c in layer["candidates"]] for layer in document["layers"]]


def test_a_ranking_is_ordered_explained_and_always_the_same(ridgeline, device, net):
    first, second = (ridgeline("tactics", *net, "--device", device, "--json").json for _ in range(2))
    assert rankings(first) == rankings(second)
    for layer in first["layers"]:
        times = [c["predicted_ms"] for c in layer["candidates"] if not c["last_resort"]]
        assert times == sorted(times)
        assert all(entry["reason"] for entry in layer["candidates"] + layer["declined"])
        assert not any("ms" in candidate for candidate in layer["candidates"])


def test_last_resorts_come_last(ridgeline, device, net):
    for layer in ridgeline("tactics", *net, "--device", device, "--all", "--json").json["layers"]:
        marks = [c["last_resort"] for c in layer["candidates"]]
        assert marks == sorted(marks)


def test_a_row_major_pool_is_not_left_to_a_scalar_loop(ridgeline, tmp_path):
    write_model(tmp_path / "pool.onnx", "y = AveragePool<kernel_shape=[3, 3]>(image)", 17)
    flags = ["--device", "cpu", "--threads", 37, "--json"]
    (layer,) = ridgeline("tactics", tmp_path / "pool.onnx", *flags).json["layers"]
    assert not layer["candidates"][0]["algorithm"].startswith("simple")


def test_measuring_shows_what_the_choice_cost(ridgeline, device, net):
    flags = ["--device", device, "--layer", "left", "--measure", "--json"]
    layer = ridgeline("tactics", *net, *flags).json["layers"][0]
    times = {c["tactic"]: c["ms"] for c in layer["candidates"] if c.get("passed")}
    assert layer["heuristic_cost"] == pytest.approx(times[layer["heuristic"]] / min(times.values()))
    assert times[layer["fastest"]] == min(times.values())


def test_two_builds_have_the_same_bytes(ridgeline, device, net, database, tmp_path):
    for name in "ab":
        ridgeline("build", *net, "--device", device, "--database", database, "-o", tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_database_is_used_and_added_to(ridgeline, device, net, database, tmp_path):
    basis = ridgeline("tactics", *net, "--device", device, "--database", database, "--json").json["heuristic"]
    assert basis["knows_device"]
    assert str(database) in basis["description"]
    copy = shutil.copy(database, tmp_path)
    made = ridgeline(
        "profile-device", "--device", device, "--budget", 2, "--seed", 1, "-o", copy, "--json"
    ).json
    assert made["problems"] - made["new_problems"] == database.read_text().count('"offers"')


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:-40], "checksum"),
        (lambda text: text.replace('"offers":[[0', '"offers":[[1', 1), "checksum"),
        (lambda text: text.replace('"version":2', '"version":99'), "later release"),
        (lambda text: "", "damaged"),
        (lambda text: "[]", "damaged"),
    ],
)
def test_a_damaged_database_is_named(ridgeline, device, net, database, tmp_path, damage, words):
    (path := tmp_path / "bad.jsonl").write_text(damage(database.read_text()))
    flags = ["--device", device, "--database", path, "-o", tmp_path / "engine"]
    message = ridgeline("build", *net, *flags, expect=2).stderr
    assert str(path) in message
    assert words in message


def test_a_damaged_database_in_the_usual_place_is_passed_over_aloud(ridgeline, net, tmp_path):
    env, flags = {"XDG_CACHE_HOME": str(tmp_path)}, ["--device", "cpu", "--json"]
    before = ridgeline("tactics", *net, *flags, env=env).json
    path = Path(ridgeline("profile-device", "--budget", 1, "--fresh", *flags, env=env).json["database"])
    assert str(path) in ridgeline("tactics", *net, *flags, env=env).json["heuristic"]["description"]
    path.write_text(path.read_text()[:-9])
    after = ridgeline("tactics", *net, *flags, env=env)
    assert str(path) in after.stderr
    assert rankings(after.json) == rankings(before)


def test_a_short_profile_keeps_what_the_shipped_database_knows(ridgeline, net, tmp_path):
    flags, path = ["--device", "cpu", "--threads", 1], tmp_path / "short.jsonl"
    assert "too few" in ridgeline("profile-device", *flags, "--budget", 0, "--fresh", "-o", path).stderr
    fixed = ["--shape", "image:0:2x3x12x12"]
    layers = ridgeline("tactics", *net, *flags, *fixed, "--database", path, "--json").json["layers"]
    assert {layer["candidates"][0]["basis"] for layer in layers if layer["family"] == "convolution"} == {
        "fitted"
    }


def test_an_unknown_device_is_served_by_the_model_and_says_so(ridgeline, net, tmp_path):
    flags = ["--device", "cpu", "--threads", 37]
    assert "analytic model" in ridgeline("build", *net, *flags, "-o", tmp_path / "engine").stderr
    tune = ["--tolerance", 1, "--routes=-fuse_bias=on", "-o", tmp_path / "tuned"]
    assert "analytic model" in ridgeline("tune", *net, *flags, *tune).stderr
    layers = ridgeline("tactics", *net, *flags, "--json").json["layers"]
    assert {c["basis"] for layer in layers for c in layer["candidates"]} == {"model"}


@pytest.mark.parametrize("fixture", [FIXTURES / "database.jsonl", FIXTURES / "blocks.jsonl"])
def test_a_database_of_version_1_is_read_whole_and_kept_from_another_device(ridgeline, net, fixture):
    """Whose it is comes out only after every line has been parsed."""
    made_on = json.loads(fixture.read_text().partition("\n")[0])["device"]["name"]
    flags = ["--device", "cpu", "--threads", 37, "--database", fixture]
    assert f"is of another device: {made_on}" in ridgeline("tactics", *net, *flags, expect=2).stderr
