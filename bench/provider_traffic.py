#!/usr/bin/env python3
"""Times the jobs of changing traffic through ONNX Runtime with our provider, against our own Python API.

Both run on one thread and take turns, and the best round's processor time counts.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import onnxruntime

import ridgeline
import ridgeline.ort
from traffic_jobs import MAKERS, Job, Run
from traffic_side import loss, onnxruntime_side, ridgeline_side

BUILD = Path(__file__).resolve().parents[1] / "build"
ROUNDS = 3


def provider_run(model: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    devices = [one for one in onnxruntime.get_ep_devices() if one.ep_name == ridgeline.ort.get_ep_name()]
    options.add_provider_for_devices(devices, {"device": "cpu", "threads": "1"})
    return partial(onnxruntime.InferenceSession(model, options, enable_fallback=False).run, None)


def seconds_of(job: Job, run: Run) -> float:
    start = time.process_time()
    job.serve(run)
    return time.process_time() - start


def measure(job: Job, engine: Path) -> str:
    ridgeline.build(job.model, engine, device="cpu", threads=1, quiet=True, **job.shapes)
    sides = [ridgeline_side(engine, "cpu", 1)(), provider_run(job.model)]
    rounds = [[seconds_of(job, run) for run in sides] for _ in range(ROUNDS)]
    own, through = (min(times) for times in zip(*rounds, strict=True))
    right = job.serve(onnxruntime_side(job.floats or job.model, 1)())
    losses = (loss(job.serve(run), right) for run in (sides[1], onnxruntime_side(job.model, 1)()))
    return f"{own:.3g} | {through:.3g} | {own / through:.0%} | {' / '.join(f'{x:.2g}' for x in losses)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MAKERS), metavar="JOB", help="default: all")
    parser.add_argument(
        "--work", type=Path, default=BUILD / "bench/cpu", metavar="DIR", help="for the models"
    )
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    onnxruntime.register_execution_provider_library(
        ridgeline.ort.get_ep_name(), ridgeline.ort.get_library_path()
    )
    print("| Job | Our API, s | The provider, s | Speed kept | Loss with / without the provider |")
    print("|---" * 5 + "|")
    for name in args.names:
        with tempfile.TemporaryDirectory(dir=args.work) as folder:
            print(
                f"| {name} | {measure(MAKERS[name](args.work, True), Path(folder, 'engine'))} |", flush=True
            )


if __name__ == "__main__":
    main()
