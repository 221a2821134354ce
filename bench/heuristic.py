#!/usr/bin/env python3
"""Measures how close the heuristic comes to exhaustive timing, on architectures outside its fit.

`profile-device` draws its problems from seeded distributions, so every real model is held out. For each
distinct problem of the workloads and of other networks' layers, this times all tactics, and sets the
heuristic's choice and the libraries' own against the fastest. Then it times whole engines in turn.
"""

import argparse
import filecmp
import json
import math
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from exports import exporting
from layers import LAYERS, write_layer
from measure import PRECISIONS, library_path
from processes import StepError, run
from results import Row
from suites import SPARE, TEN

NAMES = [*TEN, *SPARE]

BUILD = Path(__file__).resolve().parents[1] / "build"
Result = TypeVar("Result")

ROUND_S = 0.2
ROUNDS = {"cpu": 21, "cuda": 3}


def problem_row(layer: Row) -> Row | None:
    """None if there was no choice to make. A choice that failed its check costs infinitely much."""
    timed = [c for c in layer["candidates"] if c.get("passed")]
    if not timed or (len(timed) == 1 and "heuristic_cost" in layer):
        return None
    best = min(c["ms"] for c in timed)
    theirs = [c["ms"] for c in timed if c["library"] and c["provider_rank"] == 1]
    row = {key: layer[key] for key in ("family", "ranking_ms", "library_query_ms")}
    ours = layer.get("heuristic_cost", math.inf)
    return row | {"ours": ours, "libraries": min(theirs) / best if theirs else None}


def family_line(name: str, rows: Sequence[Row]) -> str:
    def excess(key: str, among: Sequence[Row]) -> str:
        return f"{statistics.geometric_mean(row[key] for row in among) - 1:.1%}" if among else ""

    shared = [row for row in rows if row["libraries"]]
    near = sum(row["ours"] <= 1.25 for row in rows) / len(rows)
    cells = [len(rows), excess("ours", rows), f"{near:.0%}", len(shared)]
    return " | ".join(
        map(str, ["", name, *cells, excess("ours", shared), excess("libraries", shared), ""])
    ).strip()


def print_problems(rows: Sequence[Row]) -> None:
    families = defaultdict(list)
    for row in rows:
        families[row["family"]].append(row)
    print("| Family | Problems | Over the best | Within 25% | With a library | Ours there | Library's |")
    print("|---" * 7 + "|")
    for name, members in sorted(families.items(), key=lambda item: -len(item[1])):
        print(family_line(name, members))
    print(family_line("All", rows))
    for key in ("ranking_ms", "library_query_ms"):
        middle, high = np.percentile([1000 * row[key] for row in rows], [50, 95])
        print(f"\n{key.removesuffix('_ms')}: median {middle:.0f} us, 95th percentile {high:.0f} us")


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.basis = ""
        self.flags = ["--device", args.device, "--precision", args.precision or PRECISIONS[args.device]]
        self.flags += ["--database", args.database] if args.database else []
        self.timings = ["--timing-cache", args.work / "timings"]

    def call(self, *words: object) -> Any:
        env = {"XDG_CACHE_HOME": str(self.args.work / "cache"), "LD_LIBRARY_PATH": library_path()}
        done = run([self.args.ridgeline, *words, "--json"], self.args.work / "heuristic.log", env, 1800)
        return json.loads(done.stdout)

    def problems(self, name: str, model: Path) -> dict[str, Row]:
        survey = self.call("tactics", model, *self.flags, *self.timings, "--all", "--measure")
        (self.args.work / f"{name}.tactics.json").write_text(json.dumps(survey))
        self.basis = survey["heuristic"]["description"]
        rows = {layer["problem"]: problem_row(layer) for layer in survey["layers"]}
        return {key: row for key, row in rows.items() if row and row["family"] != "other"}

    def engines(self, name: str, model: Path) -> str:
        first, second, timed = (self.args.work / f"{k}.engine" for k in ("first", "second", "timed"))
        for engine in (first, second):
            self.call("build", model, "-o", engine, *self.flags)
        self.call("build", model, "-o", timed, *self.flags, *self.timings, "--select", "exhaustive")
        rounds = [
            [self.call("bench", e, "--seconds", ROUND_S)["latency_ms"]["median"] for e in (first, timed)]
            for _ in range(self.args.rounds or ROUNDS[self.args.device])
        ]
        ours, best = np.median(rounds, axis=0)
        same = "Yes" if filecmp.cmp(first, second, shallow=False) else "No"
        ratio = statistics.median(a / b for a, b in rounds)
        return f"| {name} | {ours:.3f} | {best:.3f} | {ratio:.3f} | {same} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="MODEL", help=f"default: all of {', '.join([*LAYERS, *NAMES])}")
    add("--ridgeline", type=Path, default=BUILD / "bin/ridgeline", metavar="PATH", help="the executable")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--precision", help=f"default: {PRECISIONS}")
    add("--database", type=Path, metavar="FILE", help="default: the shipped one, never that in your cache")
    add("--engines", nargs="*", metavar="MODEL", help="time whole engines of these only")
    add("--rounds", type=int, metavar="N", help=f"in which two engines take turns (default: {ROUNDS})")
    add("--stop-after", type=float, default=math.inf, metavar="SECONDS", help="start no step later")
    add("--work", type=Path, default=BUILD / "bench", metavar="DIR", help="for models, timings and logs")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    names, end = args.names or [*LAYERS, *NAMES], time.monotonic() + args.stop_after

    def each(among: Iterable[str], step: Callable[[str], Result]) -> Iterator[tuple[str, Result]]:
        """A model that fails, or comes too late, costs only itself."""
        for name in among:
            try:
                if time.monotonic() > end:
                    raise StepError("no time is left")
                yield name, step(name)
            except StepError as error:
                print(f"{name}: {error}", file=sys.stderr)

    with exporting([name for name in names if name not in LAYERS], args.work) as exports:
        models = dict(
            each(names, lambda n: write_layer(n, args.work) if n in LAYERS else exports[n].result().model)
        )
    bench = Bench(args)
    problems: dict[str, Row] = {}
    for name, rows in each(models, lambda name: bench.problems(name, models[name])):
        problems |= rows
        print(f"{name}: {len(problems)} problems so far", file=sys.stderr)
    if not problems:
        sys.exit("no problem was measured")
    print(bench.basis, end="\n\n")
    print_problems(list(problems.values()))

    print(
        "\n| Model | Heuristic, ms | Exhaustive, ms | Ratio | Same bytes twice |\n" + "|---" * 5 + "|",
        flush=True,
    )
    timed = [name for name in models if name in (NAMES if args.engines is None else args.engines)]
    for _, line in each(timed, lambda name: bench.engines(name, models[name])):
        print(line, flush=True)


if __name__ == "__main__":
    main()
