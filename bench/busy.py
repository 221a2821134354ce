#!/usr/bin/env python3
"""Times a call from Python on two cores: alone, beside one busy core, and in two processes at once.

The exit code is 1 if company makes a call take over four times as long.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pretrained
import ridgeline

BUILD = Path(__file__).resolve().parents[1] / "build"
SECONDS = 3
ROUNDS = 5
MOST_SLOWDOWN = 4


def serve(engine_file: Path) -> None:
    """For each line of input, prints the mean milliseconds of a call. A median would hide the stalls."""
    engine, sample = ridgeline.Engine(engine_file), pretrained.patches(1)[0]
    engine(**sample)
    print(flush=True)
    for _ in sys.stdin:
        start, calls = time.perf_counter(), 0
        while (taken := time.perf_counter() - start) < SECONDS:
            engine(**sample)
            calls += 1
        print(1000 * taken / calls, flush=True)


def slowest(servers: list[subprocess.Popen[bytes]]) -> float:
    for server in servers:
        assert server.stdin is not None
        server.stdin.write(b"\n")
    return max(float(server.stdout.readline()) for server in servers if server.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=BUILD / "busy", metavar="DIR", help="for the model")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve)
        return 0
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    args.work.mkdir(parents=True, exist_ok=True)
    model, engine = args.work / "resnet18.onnx", args.work / "resnet18.engine"
    pretrained.resnet18(model, 1, pretrained.patches)
    ridgeline.build(model, engine, device="cpu", quiet=True)

    times: dict[str, list[float]] = {"Alone": [], "Beside one busy core": [], "In two processes": []}
    with contextlib.ExitStack() as stack:
        command, pipe = [sys.executable, __file__, "--serve", str(engine)], subprocess.PIPE
        servers = [
            stack.enter_context(subprocess.Popen(command, 0, stdin=pipe, stdout=pipe)) for _ in range(2)
        ]
        for server in servers:
            assert server.stdout is not None
            server.stdout.readline()
        for _ in range(ROUNDS):
            times["Alone"].append(slowest(servers[:1]))
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
                try:
                    times["Beside one busy core"].append(slowest(servers[:1]))
                finally:
                    busy.kill()
            times["In two processes"].append(slowest(servers))
    medians = {name: statistics.median(values) for name, values in times.items()}
    print("| ResNet-18 on 96 pixels | ms a call | Times as long |\n|---|---|---|")
    for name, ms in medians.items():
        print(f"| {name} | {ms:.3g} | {ms / medians['Alone']:.2f} |")
    return 0 if max(medians.values()) <= MOST_SLOWDOWN * medians["Alone"] else 1


if __name__ == "__main__":
    sys.exit(main())
