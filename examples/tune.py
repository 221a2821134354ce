"""Tunes an ONNX model on a folder of samples, and runs the engine: tune.py MODEL.onnx SAMPLES [SECONDS]"""

import sys
from pathlib import Path

import numpy as np

import ridgeline

model, folder, *budget = sys.argv[1:]
samples = [dict(np.load(file)) for file in sorted(Path(folder).glob("*.npz"))]

engine = ridgeline.tune(
    model, "model.engine", data=samples, tolerance=0.01, budget=float(budget[0]) if budget else 30
)
outputs = engine.run({port.name: samples[0][port.name] for port in engine.inputs})
for name, tensor in outputs.items():
    print(f"{name}: {tensor.shape}")

study = ridgeline.Study("model.engine.study")
for trial in study.frontier:
    print(f"{trial.latency_ms:.3f} ms at a loss of {trial.loss:.2g}: {trial.route or 'the default route'}")
study.write_report("report.html")
