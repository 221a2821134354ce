#!/usr/bin/env python3
"""Measures what tuning adds to a plain build of the same precision, and how soon.

Each workload is tuned from nothing for a short and for a long budget, and then once more from the cache that
the short tune left. All the engines are then timed in turn, apart from the tuner's own figures.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from exports import Workload, exporting
from measure import PRECISIONS, library_path
from processes import run
from results import Row
from suites import TEN

BUILD = Path(__file__).resolve().parents[1] / "build"
ROUND_S = 0.3


def decisions(tuned: Row) -> str:
    """The settings of the winner, but for its precision."""
    knobs = [knob for knob in tuned["knobs"] if knob["name"] != "precision"]
    distinct = dict.fromkeys((f"`{knob['name']}={knob['value']}`", bool(knob["layers"])) for knob in knobs)
    return ", ".join(f"{text} by region" if regional else text for text, regional in distinct)


class Study:
    def __init__(self, args: argparse.Namespace, workload: Workload, folder: Path) -> None:
        self.args, self.workload, self.folder = args, workload, folder
        self.engines: list[Path] = []

    def call(self, *words: object) -> Any:
        env = {"XDG_CACHE_HOME": str(self.folder), "LD_LIBRARY_PATH": library_path()}
        log = self.workload.folder.with_name("tuner.log")
        return json.loads(run([self.args.ridgeline, *words, "--json"], log, env, self.args.long + 600).stdout)

    def make(self, *command: object) -> Any:
        self.engines.append(self.folder / f"{len(self.engines)}.engine")
        flags = ["--device", self.args.device, "--precision", PRECISIONS[self.args.device]]
        return self.call(*command, self.workload.model, "-o", self.engines[-1], *flags)

    def tune(self, budget: float, *flags: object) -> Any:
        data = ["--data", self.workload.folder, "--tolerance", self.args.tolerance]
        return self.make("tune", *data, "--budget", budget, *flags)

    def measure(self) -> tuple[list[float], str]:
        """The three tunes' gains, and the table's other cells."""
        self.make("build")
        short = self.tune(self.args.short)
        long = self.tune(self.args.long, "--no-cache")
        self.tune(self.args.again)
        rounds = [
            [
                self.call("bench", engine, "--seconds", ROUND_S)["latency_ms"]["median"]
                for engine in self.engines
            ]
            for _ in range(self.args.rounds)
        ]
        gains = [statistics.median(times[0] / times[k] for times in rounds) for k in (1, 2, 3)]
        trials = sum(not trial["same_plan_as"] for trial in short["trials"])
        return gains, f"{statistics.median(times[0] for times in rounds):.3g} | {trials} | {decisions(long)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=TEN, metavar="WORKLOAD", help="default: the ten")
    add("--short", type=float, default=30, metavar="SECONDS", help="default: 30")
    add("--long", type=float, default=300, metavar="SECONDS", help="default: 300")
    add("--again", type=float, default=10, metavar="SECONDS", help="with the cache (default: 10)")
    add("--tolerance", type=float, default=0.05)
    add("--rounds", type=int, default=9, metavar="N", help="in which the engines take turns (default: 9)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--ridgeline", type=Path, default=BUILD / "bin/ridgeline", metavar="PATH", help="the executable")
    add("--work", type=Path, default=BUILD / "bench", metavar="DIR", help="for models and logs")
    args = parser.parse_args()
    with exporting(args.names, args.work) as exports:
        workloads = {name: exports[name].result() for name in args.names}

    budgets = f"In {args.short:g} s | In {args.long:g} s | In {args.again:g} s more"
    print(
        f"| Workload | {budgets} | Plain build, ms | Trials in {args.short:g} s | The long tune's decisions |"
    )
    print("|---" * 7 + "|")
    rows = []
    for name, workload in workloads.items():
        print(f"tuning {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=args.work) as folder:
            gains, rest = Study(args, workload, Path(folder)).measure()
        rows.append(gains)
        print(f"| {name} | {' | '.join(f'{gain:.2f}x' for gain in gains)} | {rest} |", flush=True)
    means = (f"{statistics.geometric_mean(column):.2f}x" for column in zip(*rows, strict=True))
    print(f"| Geometric mean | {' | '.join(means)} | | | |")


if __name__ == "__main__":
    main()
