"""The user's own cache of measurements, which `tune` and a measuring `build` keep by default."""

import sqlite3
from contextlib import closing

import pytest

from small_models import conv_net

ROUTES = "--routes=-node_order=* -in_place=* -arena_alignment=* -fuse_bias=* -memory_reuse=[smallest|recent]"


class Home:
    def __init__(self, ridgeline, device, folder):
        self.ridgeline, self.device, self.folder = ridgeline, device, folder
        self.file = folder / "home/ridgeline/timings.db"

    def run(self, command, *flags, seed=0):
        net = conv_net(self.folder / f"net{seed}", seed)
        arguments = [net.model, "-o", self.folder / "engine", "--data", net.data, "--device", self.device]
        return self.ridgeline(command, *arguments, *flags, env={"XDG_CACHE_HOME": str(self.folder / "home")})

    def measure(self, *flags, seed=0):
        return self.run("build", "--select", "exhaustive", *flags, seed=seed)

    def tune(self, routes, *flags, seed=0):
        return self.run("tune", "--tolerance", 1e-3, routes, "--budget", 3, "--json", *flags, seed=seed)

    def sql(self, text):
        with closing(sqlite3.connect(self.file)) as database, database:
            return database.execute(text).fetchall()


@pytest.fixture
def home(ridgeline, device, tmp_path):
    return Home(ridgeline, device, tmp_path)


def test_timings_are_kept_unless_it_is_declined(home):
    home.run("build")
    home.measure("--no-cache")
    home.measure("--timing-cache", home.folder / "named")
    assert not home.file.exists()
    home.measure()
    timings = home.sql("SELECT rowid, * FROM timings")
    assert timings
    home.measure(seed=1)
    assert home.sql("SELECT rowid, * FROM timings") == timings


def test_a_like_model_first_tries_what_won_as_far_as_its_routes_allow(home):
    won = home.tune("--routes=-node_order=*").json["winner"]["route"]
    assert home.sql("SELECT route FROM winners") == [(won,)]
    earlier = "-node_order=breadth_first -fuse_bias=off -arena_alignment=4096 -views=off"
    home.sql(f"UPDATE winners SET route = '{earlier}'")
    trials = home.tune(ROUTES, seed=1).json["trials"]
    assert trials[1]["route"] == "-arena_alignment=4096 -fuse_bias=off -node_order=breadth_first"
    assert home.tune(ROUTES, "--no-cache", seed=1).json["trials"][1]["route"].count("=") == 1
    home.sql("UPDATE winners SET route = '-no_such_knob=' || rowid")
    assert home.tune(ROUTES, seed=1).json["winner"]


def test_the_oldest_problems_go_whole_once_it_is_full(home):
    home.measure()
    home.sql(
        """WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 60001)
           INSERT INTO timings SELECT 'another device', i / 7, i % 7, 1, 0, '' FROM n"""
    )
    assert "another device" in home.measure().stderr
    groups = home.sql("SELECT count(*) FROM timings WHERE setting = 'another device' GROUP BY problem + 0")
    assert 49_000 < sum(count for [count] in groups) <= 50_000
    assert {count for [count] in groups[:-1]} == {7}


@pytest.mark.parametrize("damage", ["text", "foreign", "torn", "columns"])
def test_a_damaged_or_foreign_cache_is_passed_over_and_left(home, damage):
    home.measure()
    if damage == "text":
        home.file.write_text("not a cache" * 50)
    elif damage == "foreign":
        home.sql("PRAGMA application_id = 7")
    elif damage == "torn":
        whole = home.file.read_bytes()
        home.file.write_bytes(whole[:4096] + b"\xa5" * (len(whole) - 4096))
    else:
        home.sql("ALTER TABLE timings RENAME COLUMN ms TO other")
    before = home.file.read_bytes()
    for result in (home.measure(), home.tune("--routes=-select=exhaustive")):
        assert "passed over" in result.stderr
        assert str(home.file) in result.stderr
    assert damage == "columns" or home.file.read_bytes() == before
