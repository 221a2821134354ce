#!/usr/bin/env python3
"""Tunes a model of 200 equal blocks with a short and a long budget, and times the engines in turn."""

import argparse
import json
import shutil
import statistics
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from processes import run

BUILD = Path(__file__).resolve().parents[1] / "build"
BLOCKS, ROWS, WIDTH, SAMPLES, ROUNDS = 200, 64, 128, 4, 15


def write_model(folder: Path) -> None:
    """Each block is a norm, two matmuls with a ReLU between them, and a residual."""
    rng = np.random.default_rng(0)
    nodes, weights = [], {}
    for k in range(BLOCKS):
        weights[f"scale{k}"] = rng.uniform(0.5, 1.5, WIDTH)
        weights[f"up{k}"] = rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH))
        weights[f"down{k}"] = rng.normal(0, 0.1 * WIDTH**-0.5, (WIDTH, WIDTH))
        nodes += [
            helper.make_node("LayerNormalization", [f"x{k}", f"scale{k}"], [f"a{k}"]),
            helper.make_node("MatMul", [f"a{k}", f"up{k}"], [f"b{k}"]),
            helper.make_node("Relu", [f"b{k}"], [f"c{k}"]),
            helper.make_node("MatMul", [f"c{k}", f"down{k}"], [f"d{k}"]),
            helper.make_node("Add", [f"x{k}", f"d{k}"], [f"x{k + 1}"]),
        ]
    x, y = (
        helper.make_tensor_value_info(f"x{k}", onnx.TensorProto.FLOAT, [ROWS, WIDTH]) for k in (0, BLOCKS)
    )
    tensors = [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()]
    graph = helper.make_graph(nodes, "blocks", [x], [y], tensors)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx")
    for k in range(SAMPLES):
        np.save(folder / f"{k}.npy", rng.standard_normal((ROWS, WIDTH), np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--budgets", nargs="+", default=["10", "120"], metavar="SECONDS")
    add("--tolerance", default="0.01")
    add("--device", default="cpu")
    add("--ridgeline", type=Path, default=BUILD / "bin/ridgeline", metavar="PATH", help="the executable")
    add("--work", type=Path, default=BUILD / "blocks", metavar="DIR", help="for the model, engines and logs")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    write_model(args.work)

    def call(log: str, *words: object) -> str:
        env = {"XDG_CACHE_HOME": str(args.work / "cache")}
        return run([args.ridgeline, *words, "--json"], args.work / f"{log}.log", env, 3600).stdout

    flags = [args.work / "model.onnx", "--data", args.work, "--device", args.device]
    engines = {args.work / "default.engine": "Default route"}
    call("build", "build", *flags, "-o", *engines)
    for k, budget in enumerate(args.budgets):
        shutil.rmtree(args.work / "cache", ignore_errors=True)
        engine = args.work / f"{k}.engine"
        summary = call(
            f"tune{k}",
            "tune",
            "--no-cache",
            *flags,
            "-o",
            engine,
            "--tolerance",
            args.tolerance,
            "--budget",
            budget,
        )
        engines[engine] = f"{budget} s: {json.loads(summary)['winner']['route']}"

    def latency(engine: Path) -> float:
        return float(json.loads(call("bench", "bench", engine, "--seconds", 0.2))["latency_ms"]["median"])

    times = np.array([list(map(latency, engines)) for _ in range(ROUNDS)]).T
    for name, own in zip(engines.values(), times, strict=True):
        print(f"{statistics.median(own):.3f} ms, {statistics.median(times[0] / own):.2f}x: {name}")


if __name__ == "__main__":
    main()
