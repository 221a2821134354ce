"""Runs a PyTorch module through Ridgeline: compile_module.py [SECONDS]"""

import sys

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(
    nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
)
model = model.eval().to(device)
images = torch.randn(8, 3, 64, 64, device=device)

options = {"tolerance": 0.01, "budget": sys.argv[1] if sys.argv[1:] else 30}
compiled = torch.compile(model, backend="ridgeline", options=options)
with torch.no_grad():
    got, wanted = compiled(images), model(images)  # The first call tunes, unless the engine is in the cache.
print(f"error: {(got - wanted).norm() / wanted.norm():.2g}")
