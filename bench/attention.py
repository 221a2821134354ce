#!/usr/bin/env python3
"""Times FP16 attention alone on a GPU: the heuristic's kernel, and the fastest of cuDNN's."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import onnx

from tables import figure, markdown

BATCH, LENGTH, WIDTH = 8, 2048, 2048
# By the width of a head: the TFLOP/s that its authors report for FlashAttention-3 on an H100, at these sizes.
PUBLISHED = {64: 460, 128: 625, 256: 707}


def model() -> onnx.ModelProto:
    shapes = {size: f"float16[{BATCH},{WIDTH // size},{LENGTH},{size}]" for size in PUBLISHED}
    inputs = ", ".join(f"{shape} {name}{size}" for size, shape in shapes.items() for name in "qkv")
    outputs = ", ".join(f"{shape} y{size}" for size, shape in shapes.items())
    nodes = " ".join(f"y{size} = Attention(q{size}, k{size}, v{size})" for size in shapes)
    header = '<ir_version: 10, opset_import: ["" : 23]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {nodes} }}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ridgeline", type=Path, default=Path(__file__).parents[1] / "build/bin/ridgeline")
    program = parser.parse_args().ridgeline
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model(), file.name)
        command = [program, "tactics", file.name, "--device=cuda", "--precision=fp16", "--measure", "--json"]
        layers = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["layers"]
    teraflops = 4 * BATCH * LENGTH**2 * WIDTH / 1e12
    lines = []
    for layer in (layer for layer in layers if layer["op"] == "attention"):
        timed = {
            one["tactic"]: one["ms"] for one in layer["candidates"] if one.get("passed") and one.get("ms")
        }
        cudnn = min(ms for tactic, ms in timed.items() if tactic.startswith("cudnn"))
        size = layer["outputs"][0]["shape"][3]
        rates = (1000 * teraflops / ms for ms in (timed[layer["heuristic"]], cudnn))
        lines.append([str(size), *map(figure, rates), str(PUBLISHED[size])])
    print(markdown(["Head", "Ridgeline, TFLOP/s", "cuDNN", "FlashAttention-3, as published"], lines))


if __name__ == "__main__":
    main()
