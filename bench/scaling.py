#!/usr/bin/env python3
"""Measures what ten times the nodes, and ten times the samples, cost in time and memory.

The exit code is 1 if any time grows more than twelvefold, or memory grows with the samples.
"""

import argparse
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from processes import run

BUILD = Path(__file__).resolve().parents[1] / "build"
MOST_TIME_GROWTH = 12
MOST_MEMORY_GROWTH = 1.1
ROUNDS = 3
WIDTH = 16

Nodes = list[onnx.NodeProto]
node = helper.make_node


def residual(k: int) -> Nodes:
    return [
        node("LayerNormalization", [f"x{k}", f"v{k}"], [f"n{k}"]),
        node("MatMul", [f"n{k}", f"w{k}"], [f"p{k}"]),
        node("Add", [f"p{k}", f"v{k}"], [f"b{k}"]),
        node("Relu", [f"b{k}"], [f"r{k}"]),
        node("Add", [f"x{k}", f"r{k}"], [f"x{k + 1}"]),
    ]


def elementwise(k: int) -> Nodes:
    return [node("Add", [f"x{k}", f"v{k}"], [f"b{k}"]), node("Tanh", [f"b{k}"], [f"x{k + 1}"])]


def branches(k: int) -> Nodes:
    """All read the input, so that one value has as many readers as there are blocks."""
    return [
        node("Mul", ["x0", f"v{k}"], [f"m{k}"]),
        node("Softmax", [f"m{k}"], [f"s{k}"]),
        node("Add", [f"x{k}", f"s{k}"], [f"x{k + 1}"]),
    ]


def abreast(k: int) -> Nodes:
    """Every other result is read only by the last layer, so that all of those are alive at once."""
    return [node("Softmax", [f"x{k}"], [f"kept{k}"]), node("Add", [f"kept{k}", f"v{k}"], [f"x{k + 1}"])]


def write_model(path: Path, block: Callable[[int], Nodes], count: int, rows: int) -> Path:
    """Block k makes x(k+1). It may read the vector v(k) and the matrix w(k)."""
    random, nodes = np.random.default_rng(0), [one for k in range(count) for one in block(k)]
    kept = [name for one in nodes for name in one.output if name.startswith("kept")]
    nodes.append(node("Sum", [f"x{count}", *kept], ["y"]))
    names = sorted({name for one in nodes for name in one.input if name[0] in "vw"})
    weights = [
        numpy_helper.from_array(
            random.standard_normal([WIDTH] * (1 + (name[0] == "w")), np.float32) / 4, name
        )
        for name in names
    ]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, WIDTH]) for name in ("x0", "y")
    )
    graph = helper.make_graph(nodes, "blocks", [x], [y], weights)
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def write_samples(folder: Path, count: int, rows: int) -> Path:
    random = np.random.default_rng(0)
    folder.mkdir()
    for k in range(count):
        np.save(folder / f"{k}.npy", random.standard_normal((rows, WIDTH), np.float32))
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--nodes", type=int, default=5000, metavar="N", help="of the smaller models (default: %(default)s)")
    add("--samples", type=int, default=600, metavar="N", help="in the smaller folder (default: %(default)s)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--ridgeline", type=Path, default=BUILD / "bin/ridgeline", metavar="PATH", help="the executable")
    args = parser.parse_args()
    work = BUILD / "scaling"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    engine, misses = work / "engine", []

    def compare(label: str, commands: Sequence[Sequence[object]], flat_memory: bool) -> None:
        rounds = [
            [run([args.ridgeline, *words], work / "log", {}, 900) for words in commands]
            for _ in range(ROUNDS)
        ]
        small, large = np.min(
            [[(done.wall_s, done.peak_bytes / 2**20) for done in row] for row in rounds], axis=0
        )
        time = large[0] / small[0]
        memory = f"{small[1]:.0f} | {large[1]:.0f}" if flat_memory else "|"
        print(f"| {label} | {small[0]:.2f} | {large[0]:.2f} | {time:.1f}x | {memory} |", flush=True)
        if time > MOST_TIME_GROWTH or (flat_memory and large[1] > MOST_MEMORY_GROWTH * small[1]):
            misses.append(label)

    print("| What | Seconds | At ten times | Growth | MiB | At ten times |\n" + "|---" * 6 + "|")
    flags = ["-o", engine, "--device", args.device]
    for block in (residual, elementwise, branches, abreast):
        counts = [scale * args.nodes // len(block(0)) for scale in (1, 10)]
        models = [write_model(work / f"{count}.onnx", block, count, 4) for count in counts]
        compare(
            f"`build`, {block.__name__}",
            [["build", m, "-o", m.with_suffix(".engine"), "--device", args.device] for m in models],
            False,
        )
        compare(
            f"`bench`, {block.__name__}",
            [["bench", m.with_suffix(".engine"), "--seconds", 0] for m in models],
            False,
        )

    model = write_model(work / "model.onnx", residual, 2, 8192)
    folders = [write_samples(work / str(scale), scale * args.samples, 8192) for scale in (1, 10)]
    commands: dict[str, list[object]] = {
        "`build` in INT8": ["build", model, *flags, "--precision", "int8"],
        "`tune` of two routes": [
            "tune",
            "--no-cache",
            model,
            *flags,
            "--tolerance",
            1,
            "--search",
            "full",
            "--routes=-fuse_bias=*",
        ],
        "`run`": ["run", engine, "--out", work / "outputs"],
    }
    for label, command in commands.items():
        compare(label, [[*command, "--data", folder] for folder in folders], True)
    stacks = [work / f"{scale}.npz" for scale in (1, 10)]
    for scale, stack in zip((1, 10), stacks, strict=True):
        np.savez_compressed(stack, x0=np.broadcast_to(np.float32(1), (scale * args.samples, 8192, WIDTH)))
    compare(
        "`run` on one compressed stack", [[*commands["`run`"], "--data", stack] for stack in stacks], True
    )
    shutil.rmtree(work)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
