#!/usr/bin/env python3
"""Tunes pretrained models at several tolerances, and checks each engine on samples that the tuner never saw.

On the CPU, ONNX Runtime in FP32 and in INT8 stand beside them. All are timed in turn.
The exit code is 1 if an engine passed its tolerance on an unseen sample.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from cpu_peers import onnxruntime_fp32
from measure import library_path
from pretrained import MODELS, Sample, fixing_flags
from processes import run

BUILD = Path(__file__).resolve().parents[1] / "build"
SAMPLES = 64
TURN_S = 0.4
OPSET = 20


@dataclass
class Entry:
    """A row of the table. `turn` times it once, in milliseconds."""

    name: str
    outputs: list[np.ndarray]
    turn: Callable[[], float]
    detail: str = ""
    tolerance: float = np.inf
    times: list[float] = field(default_factory=list)


class Reader:
    """Samples, as ONNX Runtime's calibration takes them."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.left: Iterator[Sample] = iter(samples)

    def get_next(self) -> Sample | None:
        return next(self.left, None)


class Frontier:
    def __init__(self, name: str, args: argparse.Namespace) -> None:
        self.args, self.folder = args, args.work / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.model = self.folder / "model.onnx"
        samples = MODELS[name](self.model, 2 * SAMPLES)
        self.tuning, self.unseen = samples[:SAMPLES], samples[SAMPLES:]
        for part, chosen in (("tuning", self.tuning), ("unseen", self.unseen)):
            (self.folder / part).mkdir(exist_ok=True)
            for k, sample in enumerate(chosen):
                np.savez(self.folder / part / f"{k:02}.npz", allow_pickle=False, **sample)

    def call(self, *args: object) -> str:
        command = [self.args.ridgeline, *args, "--json"]
        env = {"LD_LIBRARY_PATH": library_path()}
        return run(command, self.folder / f"{args[0]}.log", env, self.args.budget + 90).stdout

    def ours(self, name: str, *command: object, tolerance: float = np.inf) -> Entry:
        engine, unseen, out = self.folder / f"{name}.engine", self.folder / "unseen", self.folder / "out"
        flags = [self.model, "-o", engine, "--data", self.folder / "tuning", "--device", self.args.device]
        self.call(*command, *flags, *fixing_flags(self.tuning[0]))
        self.call("run", engine, "--data", unseen, "--out", out)
        layers = json.loads(self.call("inspect", engine))["layers"]
        used = [
            layer["precision"]
            for layer in layers
            if layer["op"]
            in ("conv", "matmul", "packed_matmul", "fused_gemm", "fused_stem", "gemm_chain", "attention")
        ]

        def turn() -> float:
            timing = json.loads(self.call("bench", engine, "--data", unseen, "--seconds", TURN_S))
            return float(timing["latency_ms"]["median"])

        return Entry(
            name,
            [np.load(out / f"{k:02}/output_0.npy") for k in range(SAMPLES)],
            turn,
            ", ".join(f"{used.count(precision)} {precision}" for precision in sorted(set(used))),
            tolerance,
        )

    def tuned(self, tolerance: float) -> Entry:
        command = ["tune", "--no-cache", "--tolerance", tolerance, "--budget", self.args.budget]
        return self.ours(f"Tolerance {tolerance}", *command, tolerance=tolerance)

    def peer(self, name: str, model: Path) -> Entry:
        peer = onnxruntime_fp32(model, len(os.sched_getaffinity(0)))
        outputs = [peer.run(sample) for sample in self.unseen]
        return Entry(f"ONNX Runtime {name}", outputs, partial(peer.median_ms, self.unseen[0], TURN_S))

    def static_int8(self, method: str) -> Entry:
        """Q/DQ, with unsigned activations, and signed weights that have a scale for each channel."""
        prepared, model = self.folder / "prepared.onnx", self.folder / f"int8_{method}.onnx"
        # DequantizeLinear has had an axis since opset 13.
        onnx.save(onnx.version_converter.convert_version(onnx.load(self.model), OPSET), prepared)
        with contextlib.redirect_stdout(sys.stderr):
            quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
            quantization.quantize_static(
                prepared,
                model,
                Reader(self.tuning),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                calibrate_method=quantization.CalibrationMethod[method],
            )
        return self.peer(f"INT8, {method}", model)

    def dynamic_int8(self) -> Entry:
        """What ONNX Runtime advises for transformers. Its weights have a scale for each channel."""
        model = self.folder / "int8_dynamic.onnx"
        quantization.quantize_dynamic(self.model, model, ["MatMul", "Gemm"], per_channel=True)
        return self.peer("INT8, dynamic", model)

    def report(self) -> bool:
        """Prints the table, and returns whether every tolerance held."""
        reference = self.peer("FP32", self.model)
        entries = [
            self.ours("Default route", "build"),
            self.ours("Built in INT8", "build", "--precision", "int8"),
        ]
        entries += map(self.tuned, self.args.tolerances)
        if self.args.device == "cpu" and "image" in self.tuning[0]:
            entries += [reference, self.static_int8("MinMax"), self.static_int8("Percentile")]
        elif self.args.device == "cpu":
            entries += [reference, self.dynamic_int8()]
        for _ in range(self.args.rounds):
            for entry in entries:
                entry.times.append(entry.turn())

        print(f"\n| {self.folder.name} | Latency, ms | Speed-up | Worst loss | Mean loss | Products |")
        print("|---" * 6 + "|")
        held = True
        for entry in entries:
            pairs = zip(entry.outputs, reference.outputs, strict=True)
            losses = [np.linalg.norm(y - r) / np.linalg.norm(r) for y, r in pairs]
            speedup = statistics.median(np.divide(entries[0].times, entry.times))
            speed = f"{statistics.median(entry.times):.3g} | {speedup:.2f}x"
            error = f"{np.max(losses):.2g} | {np.mean(losses):.2g}"
            print(f"| {entry.name} | {speed} | {error} | {entry.detail} |", flush=True)
            held = held and bool(np.max(losses) <= entry.tolerance)
        return held


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    add("--tolerances", nargs="*", type=float, default=[0.001, 0.01, 0.05, 0.1])
    add("--budget", type=float, default=60.0, metavar="SECONDS", help="for each tune (default: 60)")
    add("--rounds", type=int, default=7, metavar="N", help="of timing all in turn (default: 7)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--ridgeline", type=Path, default=BUILD / "bin/ridgeline", metavar="PATH", help="the executable")
    add("--work", type=Path, default=BUILD / "frontier", metavar="DIR", help="for models, engines and logs")
    args = parser.parse_args()
    held = [Frontier(name, args).report() for name in args.models]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
