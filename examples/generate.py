"""Continues a text, with the cache on the device: generate.py MODEL.onnx tokenizer.json TEXT"""

import sys

import numpy as np
from tokenizers import Tokenizer  # type: ignore[import-not-found, import-untyped, unused-ignore]

import ridgeline

STEPS = 40

model, vocabulary, text = sys.argv[1:]
tokenizer = Tokenizer.from_file(vocabulary)
tokens = tokenizer.encode(text).ids

state = ridgeline.build(model).state(capacity=len(tokens) + STEPS)
for _ in range(STEPS):
    inputs = {
        "input_ids": np.array([tokens[state.length :]]),
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(state.length, len(tokens))[None],
    }
    logits = state(*(inputs[port.name] for port in state.inputs))
    tokens.append(int(logits[0, -1].argmax()))
print(tokenizer.decode(tokens))
