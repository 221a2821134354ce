#!/usr/bin/env python3
"""Times Ridgeline beside its peers, like for like, and lists where it loses the most.

The suites are `ten`, `twelve`, `traffic` and on cuda `eight`. A plain build meets PyTorch in FP16 on cuda,
and ONNX Runtime and OpenVINO in FP32 on cpu. Exports, builds and compilations run side by side. Then each
timing runs alone.

Each finished phase adds a line to the results file, and the same command again goes on with what is left.

The exit code is 1 if a step failed, a loss was too large or a plan did not rebuild.
"""

import argparse
import contextlib
import json
import math
import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import traffic
from exports import Workload, exporting
from gaps import gaps
from machines import commit, machine
from measure import Measurement
from processes import StepError, started, tail
from results import PUBLISHED, Results, Row, problems, read_rows
from suites import FURTHER, JOBS, NAMES, SPARE, suites
from tables import suite_table

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
START = time.monotonic()

# What a tune takes beyond its budget, with its checks.
TUNE_OVERHEAD_S = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"suites (default: all), or any of {', '.join(NAMES)}")
    gpu = shutil.which("nvidia-smi") is not None
    add("--device", choices=["cpu", "cuda"], default="cuda" if gpu else "cpu", help="default: %(default)s")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="on cpu, for both sides")
    add("--tune", action="store_true", help="tune each workload as well, in the same precision")
    add("--tolerance", type=float, default=0.01, help="default: %(default)s")
    add("--budget", type=float, default=60.0, metavar="SECONDS", help="for each tune (default: 60)")
    add("--tune-args", type=shlex.split, default=[], metavar="TEXT", help='as in --tune-args="--search fast"')
    add(
        "--peers-mode", default="default", metavar="MODE", help="torch.compile's mode, or none for eager only"
    )
    add(
        "--kept-peers",
        action="store_true",
        help="take PyTorch's published times, if they are of this kind of card",
    )
    add(
        "--only",
        choices=["ridgeline", "table"],
        help="leave out the workloads' peers, or just print the tables",
    )
    add(
        "--again",
        action="store_true",
        help="measure Ridgeline again, as after a change. PyTorch's times are kept",
    )
    add(
        "--stop-after",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="start no tune that would end later",
    )
    add("--ridgeline", type=Path, default=BUILD / "bin/ridgeline", metavar="PATH", help="the executable")
    add(
        "--package",
        type=Path,
        default=BUILD / "package",
        metavar="DIR",
        help="holds the Python package, for traffic",
    )
    add("--commit", metavar="HASH", help="what those two were built from (default: this checkout's)")
    add("--work", type=Path, default=BUILD / "bench", metavar="DIR", help="for models, engines and logs")
    add("--results", type=Path, metavar="FILE", help="default: results.jsonl in the work folder")
    args = parser.parse_intermixed_args()
    known = suites(args.device)
    args.names = list(dict.fromkeys(name for word in args.names or known for name in known.get(word, [word])))
    offered = [*SPARE, *FURTHER, *(name for names in known.values() for name in names)]
    if unknown := [name for name in args.names if name not in offered]:
        parser.error(f"{args.device} has no {', '.join(unknown)}. There are: {', '.join([*known, *offered])}")
    if args.kept_peers and args.device == "cpu":
        parser.error("on cpu the peers are timed in turn with the engine, so their times cannot be kept")
    if args.only != "table" and not args.ridgeline.is_file():
        parser.error(f"{args.ridgeline} does not exist. Run ./dev build, or pass --ridgeline PATH.")
    args.ridgeline, args.package, args.work = (
        path.absolute() for path in (args.ridgeline, args.package, args.work)
    )
    args.threads = args.threads if args.device == "cpu" else None
    return args


def say(text: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {text}", file=sys.stderr, flush=True)


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.on_cpu = args.device == "cpu"
        plain = {"device": args.device}
        tune = {**plain, "tolerance": args.tolerance, "budget": args.budget, "args": args.tune_args}
        peers = plain if self.on_cpu else {**plain, "mode": args.peers_mode}
        self.results = Results(
            args.results or args.work / "results.jsonl",
            machine(args.device, args.threads),
            args.commit or commit(),
            {"plain": plain, "peers": peers, "tune": tune, "traffic": plain},
        )

    def pending(self, phase: str) -> list[str]:
        again = self.args.again and (phase != "peers" or self.on_cpu)
        names = [name for name in self.args.names if (name in JOBS) == (phase == "traffic")]
        return [name for name in names if again or not self.results.done(name, phase)]

    def record(self, name: str, phase: str, step: Callable[[], Row]) -> None:
        try:
            row = step()
        except StepError as error:
            row = {"failed": str(error)}
        self.results.add(name, phase, row)
        brief = {key: value for key, value in row.items() if key not in ("layers", "versions")}
        say(f"{name} {phase}: {json.dumps(brief)}")

    @contextlib.contextmanager
    def compiling_pytorch(self, names: Sequence[str]) -> Iterator[None]:
        """PyTorch compiles during the block, and is timed at its end."""
        if not names:
            yield
            return
        out, log, go = (self.args.work / f"peers.{kind}" for kind in ("jsonl", "log", "go"))
        out.write_text("")
        go.unlink(missing_ok=True)
        command = [sys.executable, HERE / "torch_peers.py", out, *names, "--mode", self.args.peers_mode]
        with started([*command, "--after", go], log, {}) as process:
            yield
            go.touch()
            process.communicate()
        rows = {row.pop("workload"): row for row in read_rows(out)}
        for name in names:
            self.record(name, "peers", rows.get(name, {"failed": f"peers: late or failed; {tail(log)}"}).copy)

    def prepare(self, export: Future[Workload], with_engine: bool) -> tuple[Measurement, Row]:
        steps = Measurement(self.args.ridgeline, export.result(), self.args.device, self.args.threads)
        return steps, steps.build() if with_engine else {}

    def measure_workloads(self) -> None:
        args = self.args
        if args.kept_peers:
            self.results.keep_peers(read_rows(PUBLISHED / f"{args.device}.jsonl"))
        peers = [] if args.only == "ridgeline" else self.pending("peers")
        in_turn = peers if self.on_cpu else []
        plain, tuned = self.pending("plain"), self.pending("tune") if args.tune else []
        names = [name for name in args.names if name in plain + in_turn + tuned]
        # The later ones are the larger, and the last to end decides how long this takes.
        with (
            self.compiling_pytorch([] if self.on_cpu else peers),
            exporting(names[::-1], args.work) as exports,
            ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
        ):
            ready = {
                name: pool.submit(self.prepare, export, name in plain + in_turn)
                for name, export in exports.items()
            }
            pool.shutdown()
            say("exported and built")

        def time_plain(name: str) -> Row:
            steps, built = ready[name].result()
            return built | steps.time_plain()

        def tune(name: str) -> Row:
            return ready[name].result()[0].tune(args.tolerance, args.budget, args.tune_args)

        for name in names:
            if name in plain:
                self.record(name, "plain", partial(time_plain, name))
            if name in in_turn and not ready[name].exception():
                self.record(name, "peers", ready[name].result()[0].against_cpu_peers)
        for name in tuned:
            if time.monotonic() - START + args.budget + TUNE_OVERHEAD_S < args.stop_after:
                self.record(name, "tune", partial(tune, name))

    def measure_traffic(self) -> None:
        args = self.args
        races = {
            name: traffic.Race(name, args.work / "traffic", args.device, args.threads, args.package)
            for name in self.pending("traffic")
        }
        # On the CPU, several jobs are made from one export.
        with ThreadPoolExecutor(1 if self.on_cpu else max(1, len(races))) as pool:
            prepared = {name: pool.submit(race.prepare) for name, race in races.items()}
        for name, race in races.items():
            self.record(name, "traffic", prepared[name].result if prepared[name].exception() else race.run)


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # ends the children too
    benchmark = Benchmark(args)
    if args.only != "table":
        args.work.mkdir(parents=True, exist_ok=True)
        benchmark.measure_workloads()
        benchmark.measure_traffic()
    sheet = benchmark.results.sheet
    for suite, members in {**suites(args.device), "spare": SPARE, "further": FURTHER}.items():
        if names := [name for name in members if name in args.names]:
            print(f"## {suite}", suite_table(sheet, names, args.device), gaps(sheet, names), "", sep="\n\n")
    found = [text for name in args.names for text in problems(sheet, name)]
    print(*found, sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
