#!/usr/bin/env python3
"""Measures 16 routes of a trained ResNet-18 in one study, and picks from it at several tolerances."""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pretrained
import ridgeline
from tables import figure, markdown

RIDGELINE = Path(__file__).resolve().parents[1] / "build/bin/ridgeline"
SPACE = "-precision=[fp32|int8] -error_budget=[off|0.01] -bias_correction=[off|on] -cpu_winograd=[auto|off]"
SAMPLES = 64
TOLERANCES = [math.inf, 0.1, 0.05, 0.01, 0]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "resnet18.onnx")
        samples = pretrained.resnet18(model, SAMPLES)
        options: dict[str, Any] = {
            "device": "cpu",
            "routes": SPACE,
            "search": "full",
            "budget": 600,
            "quiet": True,
        }
        study = ridgeline.tune(model, data=samples, tolerance=math.inf, no_cache=True, **options).study
        assert study is not None
        lines = []
        for tolerance in TOLERANCES:
            pick = [
                RIDGELINE,
                "pick",
                study.path,
                "-o",
                Path(folder, "picked"),
                f"--tolerance={tolerance}",
                "--json",
            ]
            picked = json.loads(subprocess.check_output([str(word) for word in pick]))
            winner = picked["winner"]
            eligible = sum(trial["status"] == "eligible" for trial in picked["trials"])
            route = f"`{winner['route']}`" if winner["route"] else "The default"
            lines.append(
                [
                    f"{tolerance:g}",
                    str(eligible),
                    route,
                    figure(winner["latency_ms"]),
                    f"{winner['loss']:.2g}",
                ]
            )
    print(markdown(["`pick --tolerance`", "Eligible trials", "Winner", "ms", "Bound on the loss"], lines))


if __name__ == "__main__":
    main()
