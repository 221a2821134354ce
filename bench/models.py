#!/usr/bin/env python3
"""Exports pretrained models with both of PyTorch's exporters, and builds and tunes each.

The exit code is 1 if a step failed, a build differs from ONNX Runtime by more than 1e-4, or a tuned engine
passed its tolerance on a sample that the tuner never saw.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from measure import library_path
from model_zoo import EXPORTERS, WEIGHTS, ZOO
from processes import StepError, run

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
BUILD_TOLERANCE = 1e-4
EXPORT_LIMIT_S = 900


def row(name: str, exporter: str, args: argparse.Namespace) -> tuple[list[str], bool]:
    """The table's cells, and whether both tolerances held."""
    folder = args.work / args.weights / name / exporter
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "tuning").exists():
        run(
            [sys.executable, HERE / "model_zoo.py", name, exporter, args.weights, folder],
            folder / "export.log",
            {},
            EXPORT_LIMIT_S,
        )
    engine = folder / "engine"

    def call(*words: object) -> Any:
        log, env = folder / f"{words[0]}.log", {"LD_LIBRARY_PATH": library_path()}
        return json.loads(run([args.ridgeline, *words, "--json"], log, env, args.budget + 120).stdout)

    def loss() -> float:
        outputs = call("run", engine, "--data", folder / "held_out", "--out", folder / "out")["outputs"]
        return max(float(output["rel_l2"]) for output in outputs)

    flags = [folder / "model.onnx", "-o", engine, "--data", folder / "tuning", "--device", args.device]
    layers = call("build", *flags)["layer_count"]
    exact = loss()
    call("tune", "--no-cache", *flags, "--tolerance", args.tolerance, "--budget", args.budget)
    tuned, evidence = loss(), call("inspect", engine)["evidence"]
    before, after = evidence["default_latency_ms"], evidence["latency_ms"]
    cells = [str(layers), f"{exact:.2g}", f"{before:.3g}", f"{before / after:.2f}x", f"{tuned:.2g}"]
    return cells, exact <= BUILD_TOLERANCE and tuned <= args.tolerance


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(ZOO), default=list(ZOO))
    add("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    add("--weights", choices=list(WEIGHTS), default="pretrained", help="seeded ones need no download")
    add("--jobs", type=int, default=1, metavar="N", help="models at once, which spoils their timings")
    add("--tolerance", type=float, default=0.01, help="default: %(default)s")
    add("--budget", type=float, default=20.0, metavar="SECONDS", help="for each tune (default: 20)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--ridgeline", type=Path, default=BUILD / "bin/ridgeline", metavar="PATH", help="the executable")
    add("--work", type=Path, default=BUILD / "models", metavar="DIR", help="for models, engines and logs")
    args = parser.parse_args()
    print(
        "| Model | Exporter | Layers | FP32 loss | FP32, ms | Tuned speed-up | Tuned loss |\n"
        + "|---" * 7
        + "|"
    )

    def holds(name: str, exporter: str) -> bool:
        try:
            cells, held = row(name, exporter, args)
        except StepError as error:
            cells, held = [str(error)], False
        print(f"| {name} | {exporter} | {' | '.join(cells)} |", flush=True)
        return held

    with ThreadPoolExecutor(args.jobs) as pool:
        results = [pool.submit(holds, name, exporter) for name in args.models for exporter in args.exporters]
    return 0 if all(result.result() for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
