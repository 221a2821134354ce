#!/usr/bin/env python3
"""Sets what `bench` reports for a CPU's engine against a wall clock around a thousand calls from Python.

The two take turns, a hundred runs at a time. The exit code is 1 if they differ by more than 3%.
"""

import argparse
import statistics
import sys
import timeit
from functools import partial
from pathlib import Path

import ridgeline
from exports import Workload

ROUNDS, CALLS = 10, 100
MOST_DIFFERENCE = 0.03


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a workload's `samples`, as bench/run.py exports them")
    workload = Workload(parser.parse_args().folder)
    engine = ridgeline.build(workload.model, device="cpu", quiet=True)
    call = partial(engine, **workload.held_out_tensors("input"))
    walls, reports = [], []
    for _ in range(ROUNDS):
        walls.append(1000 * timeit.timeit(call, setup=call, number=CALLS) / CALLS)
        report = engine.bench(data=workload.held_out, seconds=walls[-1] * CALLS / 1000)
        reports.append(report["latency_ms"])
    wall = statistics.mean(walls)
    mean, median = (statistics.mean(report[key] for report in reports) for key in ("mean", "median"))
    print(f"Wall clock {wall:.3f} ms a call; bench's mean {mean:.3f} ms, and its median {median:.3f} ms")
    return int(abs(wall / mean - 1) > MOST_DIFFERENCE)


if __name__ == "__main__":
    sys.exit(main())
