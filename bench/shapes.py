#!/usr/bin/env python3
"""Measures what a new shape costs a flexible engine in time and memory, and checks it by ONNX Runtime."""

import argparse
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import ridgeline
import workloads

BUILD = Path(__file__).resolve().parents[1] / "build"
LATER_RUNS = 3

Sizes = tuple[int, int]


@dataclass(frozen=True)
class Subject:
    """A workload with two open `axes`. The first of `sizes` is the smallest, and the last the largest."""

    workload: str
    axes: Sizes
    sizes: Sequence[Sizes]
    make: Callable[[int, int], workloads.Inputs]

    def inputs(self, sizes: Sizes) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.make(*sizes).items()}

    def shapes(self, sizes: Sizes) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.inputs(sizes).items()}


MINILM = Subject(
    "minilm_b1",
    (0, 1),
    [(1, 8), (1, 77), (3, 128), (8, 33), (1, 512), (17, 200), (32, 64), (31, 511), (32, 512)],
    lambda batch, length: workloads.tokens(batch, length)(),
)
RESNET = Subject(
    "resnet18_b1",
    (2, 3),
    [(128, 128), (160, 160), (224, 224), (225, 301), (384, 256), (447, 447), (511, 130), (512, 512)],
    lambda height, width: {"x": torch.randn(1, 3, height, width)},
)


def build(subject: Subject, args: argparse.Namespace) -> tuple[Path, Path]:
    """The model and its engine."""
    model, engine = (args.work / f"{subject.workload}.flexible.{end}" for end in ("onnx", "engine"))
    module, make_inputs = workloads.load(workloads.WORKLOADS[subject.workload])
    example = make_inputs()
    axes = {name: {axis: f"size{axis}" for axis in subject.axes} for name in example}
    torch.onnx.export(
        module, tuple(example.values()), model, input_names=list(example), dynamic_axes=axes, dynamo=False
    )
    flags = [f"--output={engine}", f"--device={args.device}", f"--precision={args.precision or ''}"]
    for end, sizes in (("min", subject.sizes[0]), ("max", subject.sizes[-1])):
        flags += [
            f"--{end}-shape={name}:{'x'.join(map(str, one))}" for name, one in subject.shapes(sizes).items()
        ]
    # `ridgeline.build` would warm this process for the opening that is timed.
    command = [sys.executable, "-m", "ridgeline"]
    subprocess.run([*command, "build", model, *flags], check=True, stdout=subprocess.DEVNULL)
    if args.warm:
        start = time.perf_counter()
        subprocess.run([*command, "warm", engine], check=True, stdout=subprocess.DEVNULL)
        print(f"Warming {subject.workload} took {time.perf_counter() - start:.1f} s")
    return model, engine


def timed(engine: ridgeline.Engine, inputs: dict[str, np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    output = engine(**inputs)
    return 1000 * (time.perf_counter() - start), output


def print_new_shapes(subject: Subject, model: Path, path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options)
    start = time.perf_counter()
    engine = ridgeline.Engine(path)
    print(f"| {subject.workload} | Opening | | {1000 * (time.perf_counter() - start):.0f} | |")
    for sizes in subject.sizes:
        inputs = subject.inputs(sizes)
        first, output = timed(engine, inputs)
        later = statistics.median(timed(engine, inputs)[0] for _ in range(LATER_RUNS))
        wanted = session.run(None, inputs)[0]
        loss = np.linalg.norm(output - wanted) / np.linalg.norm(wanted)
        cells = [
            subject.workload,
            f"{sizes[0]}x{sizes[1]}",
            f"{later:.1f}",
            f"{first - later:.0f}",
            f"{loss:.1e}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def host_mib() -> float:
    """Resident memory, without mapped files."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith("RssAnon")).split()[1]) / 1024


def gpu_mib() -> float:
    """Of all processes."""
    free, total = torch.cuda.mem_get_info()
    return float(total - free) / 2**20


def print_many_shapes(subject: Subject, path: Path, args: argparse.Namespace) -> None:
    meters = {"host": host_mib} | ({"GPU": gpu_mib} if args.device == "cuda" else {})
    before = [meter() for meter in meters.values()]
    engine, readings, firsts = ridgeline.Engine(path), [], []
    for sizes in random.Random(0).sample(list(itertools.product(range(1, 5), range(8, 513))), args.count):
        firsts.append(timed(engine, subject.inputs(sizes))[0])
        readings.append([meter() for meter in meters.values()])
    print(f"\nThe most MiB held in each quarter of {args.count} shapes of {subject.workload}")
    for place, held in zip(meters, np.subtract(readings, before).T, strict=True):
        print(f"On the {place}:", ", ".join(f"{part.max():.0f}" for part in np.array_split(held, 4)))
    middle, high, most = np.percentile(firsts, [50, 95, 100])
    print(f"Their whole first calls, ms: median {middle:.0f}, 95th percentile {high:.0f}, most {most:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--precision", default="fp32", help="default: %(default)s")
    add("--warm", action="store_true", help="runs `ridgeline warm` on each engine first")
    add("--count", type=int, default=1000, metavar="N", help="random shapes, 4 to 2020 (default: 1000)")
    add("--work", type=Path, default=BUILD / "bench", metavar="DIR", help="for models and engines")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as caches:
        # No kernel is left from an earlier run, in our cache or in NVIDIA's.
        os.environ.update(XDG_CACHE_HOME=caches, CUDA_CACHE_PATH=str(Path(caches) / "cuda"))
        files = {subject.workload: build(subject, args) for subject in (MINILM, RESNET)}
        print("| Model | Sizes | Later runs, ms | The first's extra, ms | Loss |\n" + "|---" * 5 + "|")
        for subject in (MINILM, RESNET):
            print_new_shapes(subject, *files[subject.workload])
        print_many_shapes(MINILM, files[MINILM.workload][1], args)


if __name__ == "__main__":
    main()
