"""Tunes a pretrained sentence encoder, then searches sentences that the tuner never saw."""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tools.build import EXECUTABLE
from tools.shell import BUILD, ROOT

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS = 32
TOLERANCE = 0.01
FOLDER = BUILD / "demo"

TUNING = [
    "The committee will publish its findings early next spring.",
    "She planted tomatoes and basil along the garden wall.",
    "How long does it take to charge an electric car?",
    "The orchestra rehearsed the final movement twice before the doors opened.",
    "Our invoice from March still has not been paid.",
    "Glaciers carved these valleys thousands of years ago.",
    "Please restart the router and try again.",
    "He scored in the last minute, and the whole stadium rose to its feet.",
]
DOCUMENTS = [
    "Knead the dough, let it rise for an hour, and bake until the crust is golden.",
    "The night train to Vienna leaves from platform nine.",
    "A puppy needs its first vaccinations at about eight weeks.",
    "The central bank raised interest rates by half a point.",
    "Heavy rain and strong winds are expected along the coast tomorrow.",
    "A profiler shows which functions take most of the running time.",
]
QUERIES = [
    "How do I make bread?",
    "When should I take my dog to the vet?",
    "Why is my code so slow?",
    "Will I need an umbrella?",
]

Sample = dict[str, np.ndarray]


def tokenize(sentences: Sequence[str], tokenizer: Tokenizer) -> list[Sample]:
    return [
        {
            "input_ids": np.array([tokens.ids], np.int64),
            "attention_mask": np.array([tokens.attention_mask], np.int64),
            "token_type_ids": np.array([tokens.type_ids], np.int64),
        }
        for tokens in tokenizer.encode_batch(sentences)
    ]


def save(samples: Sequence[Sample], folder: Path) -> Path:
    folder.mkdir(parents=True)
    for k, sample in enumerate(samples):
        np.savez(folder / f"{k}.npz", allow_pickle=False, **sample)
    return folder


def ridgeline(*args: object, capture: bool = False) -> str:
    """Shows a command as it would be typed, and runs it."""
    words = [str(word).removeprefix(f"{ROOT}/") for word in (EXECUTABLE, *args)]
    print(f"\n$ {shlex.join(words)}", flush=True)
    done = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE if capture else None, text=True)
    if done.returncode != 0:
        sys.exit(done.returncode)
    return done.stdout


def embedding(states: np.ndarray, sample: Sample) -> np.ndarray:
    """The mean of the real tokens' states, scaled to length 1."""
    mean = states[sample["attention_mask"] == 1].mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", required=True)
    parser.add_argument("--device")
    args = parser.parse_args()

    print(f"Fetching {REPOSITORY} (90 MB, once)", flush=True)
    downloaded = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)

    shutil.rmtree(FOLDER, ignore_errors=True)
    samples = tokenize([*DOCUMENTS, *QUERIES], tokenizer)
    tuning, unseen = save(tokenize(TUNING, tokenizer), FOLDER / "tuning"), save(samples, FOLDER / "unseen")
    model, engine, out = FOLDER / "minilm.onnx", FOLDER / "minilm.engine", FOLDER / "outputs"
    model.symlink_to(downloaded)

    flags = [
        "--tolerance",
        TOLERANCE,
        "--budget",
        args.budget,
        *(["--device", args.device] if args.device else []),
    ]
    ridgeline("tune", model, "-o", engine, "--data", tuning, *flags)
    ridgeline("run", engine, "--data", unseen, "--out", out)
    latency = json.loads(ridgeline("bench", engine, "--data", unseen, "--json", capture=True))["latency_ms"]

    outputs = [np.load(out / f"{k}/output_0.npy") for k in range(len(samples))]
    session = onnxruntime.InferenceSession(downloaded, providers=["CPUExecutionProvider"])
    references = [session.run(None, sample)[0] for sample in samples]
    error = np.max(
        [np.linalg.norm(y - r) / np.linalg.norm(r) for y, r in zip(outputs, references, strict=True)]
    )

    vectors = np.stack([embedding(y, sample) for y, sample in zip(outputs, samples, strict=True)])
    similarities = vectors[len(DOCUMENTS) :] @ vectors[: len(DOCUMENTS)].T
    print(f"\nThe nearest of {len(DOCUMENTS)} sentences to each question, by the engine's embeddings:")
    for query, scores in zip(QUERIES, similarities, strict=True):
        print(f"  {query}\n    {DOCUMENTS[scores.argmax()]} (cosine {scores.max():.2f})")
    print(f"\nSpeed: {latency['median']:.3f} ms for a sentence of {TOKENS} tokens (median)")
    print(f"Error: {error:.2g} against ONNX Runtime in FP32 (rel-l2, worst of {len(samples)} new sentences)")
    if not error <= TOLERANCE:
        print(f"That is not within the tolerance of {TOLERANCE}.")
        return 1
    print(f"That is within the tolerance of {TOLERANCE}. The engine is {engine.relative_to(ROOT)}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
