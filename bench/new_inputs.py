#!/usr/bin/env python3
"""Tunes trained models on a few samples, again and again, and counts the new inputs that pass the tolerance.

The exit code is 1 if more than 1% do, if more labels change than the tolerance and 1% more, or if ResNet-18
does not get INT8 at a tolerance of 0.1 with 64 samples.
"""

import argparse
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

import pretrained
from processes import run

BUILD = Path(__file__).resolve().parents[1] / "build"
ALLOWED = 0.01
NEW_INPUTS = 1000


@dataclass(frozen=True)
class Setting:
    model: str
    samples: int
    metric: str
    tolerance: float
    must_have_int8: bool = False


SETTINGS = [
    *(Setting(model, count, "rel-l2", 0.05) for model in ("resnet18", "minilm") for count in (4, 16, 64)),
    Setting("resnet18", 64, "rel-l2", 0.1, must_have_int8=True),
    Setting("resnet18", 16, "top1", 0),
    Setting("resnet18", 64, "top1", 0.1),
]


@dataclass(frozen=True)
class Outcome:
    #: Of the new inputs, the share that passed the tolerance, or whose label changed.
    share: float
    speedup: float
    narrowest: str


class Subject:
    """A model, new inputs with their right outputs, and enough others for every tune to have its own."""

    def __init__(self, name: str, args: argparse.Namespace) -> None:
        self.args, self.folder = args, args.work / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.model, count = self.folder / "model.onnx", NEW_INPUTS + 64 * args.tunes
        if name == "resnet18":
            inputs = pretrained.resnet18(self.model, count, pretrained.patches)
        else:
            inputs = pretrained.minilm(self.model, count, pretrained.phrases)
        self.pool = inputs[NEW_INPUTS:]
        save(self.folder / "new", inputs[:NEW_INPUTS])
        session = onnxruntime.InferenceSession(self.model, providers=["CPUExecutionProvider"])
        self.right = [session.run(None, sample)[0] for sample in inputs[:NEW_INPUTS]]

    def tune(self, setting: Setting, turn: int) -> Outcome:
        folder = self.folder / f"{setting.metric}-{setting.tolerance}-{setting.samples}-{turn}"
        save(folder / "data", self.pool[64 * turn :][: setting.samples])
        engine, args = folder / "engine", self.args

        def call(*words: object) -> str:
            return run(
                [args.ridgeline, *words, "--json"], folder / f"{words[0]}.log", {}, args.budget + 300
            ).stdout

        device = ["--device", args.device, "--threads", max(1, len(os.sched_getaffinity(0)) // args.jobs)]
        gate = ["--metric", setting.metric, "--tolerance", setting.tolerance, "--budget", args.budget]
        shapes = pretrained.fixing_flags(self.pool[0])
        summary = json.loads(
            call(
                "tune",
                "--no-cache",
                self.model,
                "-o",
                engine,
                "--data",
                folder / "data",
                *shapes,
                *gate,
                *device,
            )
        )
        used = {layer["precision"] for layer in json.loads(call("inspect", engine))["layers"]}
        call("run", engine, "--data", self.folder / "new", "--out", folder / "out", *device)
        misses = []
        for k, right in enumerate(self.right):
            y = np.load(folder / f"out/{k}/output_0.npy")
            loss = np.linalg.norm(y - right) / np.linalg.norm(right)
            misses.append(
                y.argmax() != right.argmax() if setting.metric == "top1" else not loss <= setting.tolerance
            )
        shutil.rmtree(folder / "out")
        engine.unlink()
        narrowest = next(name for name in ("int8", "fp8", "bf16", "fp16", "tf32", "fp32") if name in used)
        return Outcome(float(np.mean(misses)), summary["speedup"]["total"], narrowest)


def save(folder: Path, samples: list[pretrained.Sample]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for k, sample in enumerate(samples):
        np.savez(folder / f"{k}.npz", allow_pickle=False, **sample)


def report(setting: Setting, outcomes: list[Outcome]) -> bool:
    """Prints the row, and returns whether the promise held."""
    shares, kinds = [o.share for o in outcomes], [o.narrowest for o in outcomes]
    counts = ", ".join(f"{kinds.count(kind)} {kind.upper()}" for kind in sorted(set(kinds)))
    speedup = np.median([o.speedup for o in outcomes])
    cells = [
        setting.model,
        f"{setting.metric} {setting.tolerance:g}",
        setting.samples,
        f"{np.mean(shares):.2%}",
    ]
    print(
        "|", " | ".join(map(str, [*cells, f"{max(shares):.1%}", counts, f"{speedup:.2f}x"])), "|", flush=True
    )
    limit = ALLOWED + (setting.tolerance if setting.metric == "top1" else 0)
    return bool(np.mean(shares) <= limit) and (not setting.must_have_int8 or set(kinds) == {"int8"})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=["resnet18", "minilm"], default=["resnet18", "minilm"])
    add("--tunes", type=int, default=10, metavar="N", help="for each row, on other samples (default: 10)")
    add("--budget", type=float, default=20.0, metavar="SECONDS", help="for each tune (default: 20)")
    add("--jobs", type=int, default=1, metavar="N", help="tunes at once, which share the cores (default: 1)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--ridgeline", type=Path, default=BUILD / "bin/ridgeline", metavar="PATH", help="the executable")
    add("--work", type=Path, default=BUILD / "new_inputs", metavar="DIR", help="for models, studies and logs")
    args = parser.parse_args()
    subjects = {name: Subject(name, args) for name in args.models}
    print("| Model | Tolerance | Samples | Over it or changed | Worst tune | Narrowest layer | Speed-up |")
    print("|---" * 7 + "|")
    held = True
    with ThreadPoolExecutor(args.jobs) as pool:
        for setting in (one for one in SETTINGS if one.model in subjects):
            outcomes = pool.map(subjects[setting.model].tune, [setting] * args.tunes, range(args.tunes))
            held = report(setting, list(outcomes)) and held
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
