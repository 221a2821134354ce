"""Runs a model through ONNX Runtime with Ridgeline as its provider, and keeps the engines for the next start.

onnx_runtime.py MODEL.onnx SAMPLE.npz [OPTION=VALUE ...]
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

import ridgeline.ort

NAME = "RidgelineExecutionProvider"

model, sample = Path(sys.argv[1]), dict(np.load(sys.argv[2]))
onnxruntime.register_execution_provider_library(NAME, ridgeline.ort.get_library_path())
devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]
options = onnxruntime.SessionOptions()
options.add_provider_for_devices(devices, dict(word.split("=", 1) for word in sys.argv[3:]))

compiled = model.with_name(f"{model.stem}_ctx.onnx")
if compiled.exists():
    print(f"starting from {compiled}")
    model = compiled
else:
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(compiled))

session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
outputs = session.run(None, {port.name: sample[port.name] for port in session.get_inputs()})
for port, output in zip(session.get_outputs(), outputs, strict=True):
    print(f"{port.name}: {np.shape(output)}")
