#!/usr/bin/env python3
"""Measures what a new shape costs a flexible engine in time and memory, and checks it by ONNX Runtime."""

import argparse
import itertools
import random
import statistics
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
    ends = {"min_shapes": subject.shapes(subject.sizes[0]), "max_shapes": subject.shapes(subject.sizes[-1])}
    ridgeline.build(model, engine, device=args.device, quiet=True, **ends)
    return model, engine


def timed(engine: ridgeline.Engine, inputs: dict[str, np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    output = engine(**inputs)
    return 1000 * (time.perf_counter() - start), output


def print_new_shapes(subject: Subject, model: Path, path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session, engine = onnxruntime.InferenceSession(model, options), ridgeline.Engine(path)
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


def own_mib() -> float:
    """Resident memory, without mapped files."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith("RssAnon")).split()[1]) / 1024


def print_memory(subject: Subject, path: Path, count: int) -> None:
    before, engine, held = own_mib(), ridgeline.Engine(path), []
    for sizes in random.Random(0).sample(list(itertools.product(range(1, 5), range(8, 513))), count):
        engine(**subject.inputs(sizes))
        held.append(own_mib() - before)
    peaks = ", ".join(f"{part.max():.0f}" for part in np.array_split(held, 4))
    print(f"\nThe most MiB held in each quarter of {count} shapes of {subject.workload}: {peaks}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--count", type=int, default=1000, metavar="N", help="shapes for memory, 4 to 2020 (default: 1000)")
    add("--work", type=Path, default=BUILD / "bench", metavar="DIR", help="for models and engines")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    files = {subject.workload: build(subject, args) for subject in (MINILM, RESNET)}
    print("| Model | Sizes | Later runs, ms | The first's extra, ms | Loss |\n" + "|---" * 5 + "|")
    for subject in (MINILM, RESNET):
        print_new_shapes(subject, *files[subject.workload])
    print_memory(MINILM, files[MINILM.workload][1], args.count)


if __name__ == "__main__":
    main()
