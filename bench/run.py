#!/usr/bin/env python3
"""Tunes the workloads with Ridgeline and times the peers beside them.

Each workload is built, tuned on four samples from empty caches, checked on a fifth, timed, and
rebuilt from its plan. The peers are PyTorch on cuda and ONNX Runtime and OpenVINO on cpu. Each
finished phase adds a line to the results file, and the same command again goes on with the workloads
that are left.

The exit code is 1 if a step failed, a held-out loss passed the tolerance or a plan did not rebuild.
"""

import argparse
import json
import math
import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path

from exports import NAMES, TEN, Workload, exporting
from measure import Measurement
from processes import StepError, run, tail
from results import Results, Row, gains_table, table

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
START = time.monotonic()

# What a workload takes beyond its budget, until one has been seen to finish.
OVERHEAD_GUESS_S = 20
PEERS_COMPILE_LIMIT_S = 420
PEERS_TIMING_S = 5  # for each workload


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(NAMES)} (default: the first ten)")
    add("--ridgeline", type=Path, default=BUILD / "bin/ridgeline", metavar="PATH", help="the executable")
    gpu = shutil.which("nvidia-smi") is not None
    add("--device", choices=["cpu", "cuda"], default="cuda" if gpu else "cpu", help="default: %(default)s")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="on cpu, for both sides")
    add("--tolerance", type=float, default=0.01, help="default: %(default)s")
    add("--budget", type=float, default=60.0, metavar="SECONDS", help="for each tune (default: 60)")
    add("--tune-args", type=shlex.split, default=[], metavar="TEXT", help='as in --tune-args="--search fast"')
    add(
        "--peers-mode", default="default", metavar="MODE", help="torch.compile's mode, or none for eager only"
    )
    add("--only", choices=["ridgeline", "peers", "table"], help="run one side, or just print the table")
    add("--again", action="store_true", help="repeat what the results already hold")
    add(
        "--stop-after",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="start nothing that would end later",
    )
    add("--work", type=Path, default=BUILD / "bench", metavar="DIR", help="for models, engines and logs")
    add("--results", type=Path, metavar="FILE", help="default: results.jsonl in the work folder")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.names if name not in NAMES]:
        parser.error(f"no workload is called {', '.join(unknown)}. There are: {', '.join(NAMES)}")
    if args.only == "peers" and args.device == "cpu":
        parser.error("on cpu the peer is timed in turn with the tuned engine, so it cannot run alone")
    if args.only in (None, "ridgeline") and not args.ridgeline.is_file():
        parser.error(f"{args.ridgeline} does not exist. Run ./dev build, or pass --ridgeline PATH.")
    args.names = list(dict.fromkeys(args.names)) or TEN
    args.ridgeline, args.work = args.ridgeline.absolute(), args.work.absolute()
    args.threads = args.threads if args.device == "cpu" else None
    return args


def say(text: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {text}", file=sys.stderr, flush=True)


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.on_cpu = args.device == "cpu"
        build = {"device": args.device, "threads": args.threads}
        tune = {**build, "tolerance": args.tolerance, "budget": args.budget, "args": args.tune_args}
        peers = tune if self.on_cpu else {"device": args.device, "mode": args.peers_mode}
        settings = {"build": build, "tune": tune, "rebuild": tune, "peers": peers}
        self.results = Results(args.results or args.work / "results.jsonl", settings)
        self.durations: list[float] = []

    def time_left(self) -> float:
        return float(self.args.stop_after) - (time.monotonic() - START)

    def workload_time(self) -> float:
        """How long to allow for the next workload. It may be larger than any so far."""
        return max(self.durations) + 5 if self.durations else self.args.budget + OVERHEAD_GUESS_S

    def pending(self, phases: Sequence[str]) -> list[str]:
        return [
            name
            for name in self.args.names
            if self.args.again or not all(self.results.done(name, phase) for phase in phases)
        ]

    def record(self, name: str, phase: str, step: Callable[[], Row]) -> bool:
        try:
            row = step()
        except StepError as error:
            row = {"failed": str(error)}
        self.results.add(name, phase, row)
        say(f"{name} {phase}: {json.dumps({key: row[key] for key in row if key != 'summary'})}")
        return "failed" not in row

    def time_pytorch(self, names: Sequence[str]) -> None:
        """The workloads compile side by side and are then timed one at a time."""
        timing_s = PEERS_TIMING_S * len(names)
        compile_s = min(PEERS_COMPILE_LIMIT_S, self.time_left() - timing_s)
        if compile_s <= 0:
            say("no time is left for the peers")
            return
        say(f"PyTorch: preparing {', '.join(names)}")
        out, log = self.args.work / "peers.jsonl", self.args.work / "peers.log"
        out.write_text("")
        command = [sys.executable, HERE / "torch_peers.py", out, *names, "--mode", self.args.peers_mode]
        try:
            run([*command, "--deadline", compile_s], log, {}, compile_s + timing_s)
            failure = f"peers: late or failed; {tail(log)}"
        except StepError as error:
            failure = str(error)
        rows = {row.pop("workload"): row for row in map(json.loads, out.read_text().splitlines())}
        for name in names:
            self.record(name, "peers", rows.get(name, {"failed": failure}).copy)

    def measure(self, name: str, workload: Workload, with_peer: bool) -> None:
        args, start = self.args, time.monotonic()
        steps = Measurement(args.ridgeline, workload, args.device, args.threads)
        if args.again or not self.results.done(name, "build"):
            self.record(name, "build", steps.build)
        if self.record(name, "tune", lambda: steps.tune(args.tolerance, args.budget, args.tune_args)):
            self.record(name, "rebuild", steps.rebuild)
            if with_peer:
                self.record(name, "peers", steps.against_cpu_peers)
            # A tuner that ends early says nothing about the next, which may use all of its budget.
            unused = max(0, args.budget - self.results.get(name, "tune")["wall_s"])
            self.durations.append(time.monotonic() - start + unused)

    def measure_all(self, exports: dict[str, Future[Workload]], with_peer: bool) -> None:
        for name, export in exports.items():
            # Exports stay off the GPU, but they would disturb a timing on the CPU.
            needed = exports.values() if self.on_cpu else [export]
            slack = self.time_left() - self.workload_time()
            if slack < 0 or wait(needed, None if math.isinf(slack) else slack).not_done:
                return
            try:
                self.measure(name, export.result(), with_peer)
            except StepError as error:
                self.record(name, "tune", {"failed": str(error)}.copy)

    def run(self) -> None:
        only = self.args.only
        self.args.work.mkdir(parents=True, exist_ok=True)
        with_peer = self.on_cpu and only is None
        ours = self.pending(["build", "tune", "rebuild", *(["peers"] if with_peer else [])])
        ours = [name for k, name in enumerate(ours, 1) if k * self.args.budget < self.time_left()]
        with exporting([] if only == "peers" else ours, self.args.work) as exports:
            if not self.on_cpu and only != "ridgeline" and (theirs := self.pending(["peers"])):
                self.time_pytorch(theirs)
            self.measure_all(exports, with_peer)


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # ends the children too
    benchmark = Benchmark(args)
    if args.only != "table":
        benchmark.run()
    results = benchmark.results
    print(table(results, args.names), gains_table(results, args.names), sep="\n\n")
    if left := [name for name in args.names if not results.get(name, "tune")]:
        print(f"\nNot tuned yet: {' '.join(left)}")
    problems = [text for name in args.names for text in results.problems(name)]
    for text in problems:
        print(f"\n{text}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
