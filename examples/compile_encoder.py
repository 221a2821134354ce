"""Runs a Hugging Face encoder under torch.compile on 50 shapes. A second run finds its engine in the cache.

compile_encoder.py [MODEL [BUDGET_SECONDS]]
"""

import random
import sys

import torch
from transformers import AutoModel

name = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
options = {"tolerance": 0.01, "budget": float(sys.argv[2]) if len(sys.argv) > 2 else 30}
model = AutoModel.from_pretrained(name).eval()
compiled = torch.compile(model, backend="ridgeline", dynamic=True, options=options)

errors = []
with torch.no_grad():
    for length in random.sample(range(8, 60), 50):
        ids = torch.randint(model.config.vocab_size, (random.randint(2, 6), length))
        mask = (torch.arange(length) < torch.randint(2, length + 1, (len(ids), 1))).long()
        got, want = (run(input_ids=ids, attention_mask=mask).last_hidden_state for run in (compiled, model))
        errors.append(float((got - want).norm() / want.norm()))
print(f"{len(errors)} shapes, with an error of at most {max(errors):.2g}")
