#!/usr/bin/env python3
"""Runs the node tests of the onnx package: `build` with no --data, then `run`.

A test passes within a rel-l2 of 2e-3, or is refused with exit 2. One that draws random numbers is only
run, and must give the right shape and type. The exit code is 1 if any ends another way.

With --provider they run through ONNX Runtime, with and without Ridgeline's provider. The exit code is then 1
if any passes only without it.
"""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, STDOUT

import numpy as np
import onnx

BUILD = Path(__file__).resolve().parents[1] / "build"
# The last release that ships the tests as files.
PACKAGE = "onnx==1.22.0"
TOLERANCE = 2e-3
TIME_LIMIT_S = 120
RANDOM_OPERATORS = ("Bernoulli", "Multinomial", "Random")


def installed_tests() -> Path:
    target = BUILD / "conformance"
    if not target.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", target, PACKAGE], check=True)
    return target / "onnx/backend/test/data/node"


def fault(got: np.ndarray, want: np.ndarray) -> str | None:
    if got.shape != want.shape:
        return f"shape {got.shape}, not {want.shape}"
    if want.dtype.kind in "biu":
        return None if got.dtype == want.dtype and np.array_equal(got, want) else "other integers"
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return "other infinities or NaNs"
    error, size = np.linalg.norm(got[finite] - want[finite]), np.linalg.norm(want[finite])
    return None if error <= TOLERANCE * size else f"an error of {error:.3g} beside {size:.3g}"


def draws_numbers(test: Path) -> bool:
    nodes = onnx.load(test / "model.onnx").graph.node
    return any(node.op_type.startswith(RANDOM_OPERATORS) for node in nodes)


class Runner(threading.local):
    """Gives each thread one process for all its commands, so that it starts on a GPU only once."""

    def __init__(self, ridgeline: Path) -> None:
        self.ridgeline = ridgeline
        self.process: subprocess.Popen[str] | None = None

    def __call__(self, command: Sequence[str | Path]) -> tuple[int, str]:
        """The exit code, and all that was printed."""
        process = self.process = self.process or subprocess.Popen(
            [self.ridgeline, "batch"], stdin=PIPE, stdout=PIPE, stderr=STDOUT, errors="replace"
        )
        assert process.stdin and process.stdout
        print(json.dumps(command, default=str), file=process.stdin, flush=True)
        watchdog, text = threading.Timer(TIME_LIMIT_S, process.kill), ""
        watchdog.start()
        while (line := process.stdout.readline()) and not line.startswith("#exit "):
            text += line
        watchdog.cancel()
        code = int(line.split()[1]) if line else process.wait()
        if code not in (0, 2):
            process.kill()
            self.process = None
        return code, text


def outcome(test: Path, device: str, runner: Runner) -> tuple[str, str]:
    """A verdict, and what explains it."""
    with tempfile.TemporaryDirectory() as folder:
        engine, out = Path(folder, "engine"), Path(folder, "out")
        commands: list[list[str | Path]] = [
            ["build", test / "model.onnx", "-o", engine, "--device", device],
            ["run", engine, "--data", test, "--out", out],
        ]
        for command in commands:
            code, text = runner([*command, "--threads", "1"])
            if code != 0:
                return "refused" if code == 2 else "crashed or hung", text.strip().rpartition("model.onnx: ")[
                    2
                ]
        draws = draws_numbers(test)
        for file in sorted(test.glob("*/output_*.pb")):
            got = np.load(out / file.parent.name / f"{file.stem}.npy")
            want = onnx.numpy_helper.to_array(onnx.load_tensor(file))
            # The file holds one draw of NumPy's.
            if draws and (got.shape, got.dtype) == (want.shape, want.dtype):
                continue
            if found := fault(got, want):
                return "wrong", f"{file.stem} has {found}"
    return "drawn" if draws else "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("glob", nargs="?", default="*", help="runs only the tests whose names match")
    add("--device", default="cpu")
    add("--tests", type=Path, metavar="DIR", help=f"the node tests (default: those of {PACKAGE}, from PyPI)")
    add("--ridgeline", type=Path, default=BUILD / "bin/ridgeline", metavar="PATH", help="the executable")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N", help="tests at once")
    add("--verbose", action="store_true", help="lists the refusals too")
    add("--provider", action="store_true", help="compares ONNX Runtime with and without our provider")
    args = parser.parse_args()
    tests = sorted(
        t for t in (args.tests or installed_tests()).iterdir() if fnmatch.fnmatch(t.name, args.glob)
    )
    if args.provider:
        from provider_conformance import compare

        return compare(tests, args.device)
    counts: Counter[str] = Counter()
    runner = Runner(args.ridgeline)
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = pool.map(lambda test: outcome(test, args.device, runner), tests)
        for test, (verdict, detail) in zip(tests, outcomes, strict=True):
            counts[verdict] += 1
            if verdict != "passed" and (args.verbose or verdict not in ("refused", "drawn")):
                print(f"{verdict}: {test.name}: {detail}", flush=True)
    print(f"Of {len(tests)} tests: " + ", ".join(f"{n} {verdict}" for verdict, n in counts.most_common()))
    return 0 if counts.keys() <= {"passed", "drawn", "refused"} else 1


if __name__ == "__main__":
    sys.exit(main())
