"""Tunes a pretrained sentence encoder, then searches sentences that the tuner never saw."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tools.build import EXECUTABLE
from tools.shell import BUILD, ROOT

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 0.01
TIMING_SECONDS = 0.5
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


def length(sample: Sample) -> int:
    return int(sample["input_ids"].size)


def engine_ms(engine: Path, sample: Sample) -> float:
    data = save([sample], FOLDER / f"{length(sample)}_tokens")
    report = ridgeline("bench", engine, "--data", data, "--seconds", TIMING_SECONDS, "--json", capture=True)
    return float(json.loads(report)["latency_ms"]["median"])


def session_ms(session: onnxruntime.InferenceSession, sample: Sample) -> float:
    """The median time of a call, as `ridgeline bench` gives it."""
    moments = [time.perf_counter()]
    while moments[-1] < moments[0] + TIMING_SECONDS:
        session.run(None, sample)
        moments.append(time.perf_counter())
    return 1000 * float(np.median(np.diff(moments)))


def embedding(states: np.ndarray) -> np.ndarray:
    """The mean of the tokens' states, scaled to length 1."""
    mean = states[0].mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", required=True)
    parser.add_argument("--device")
    args = parser.parse_args()

    print(f"Fetching {REPOSITORY} (90 MB, once)", flush=True)
    downloaded = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.no_padding()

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
    timed = [min(samples, key=length), max(samples, key=length)]
    times = [engine_ms(engine, sample) for sample in timed]

    outputs = [np.load(out / f"{k}/output_0.npy") for k in range(len(samples))]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(downloaded, options, providers=["CPUExecutionProvider"])
    references = [session.run(None, sample)[0] for sample in samples]
    error = np.max(
        [np.linalg.norm(y - r) / np.linalg.norm(r) for y, r in zip(outputs, references, strict=True)]
    )

    vectors = np.stack([embedding(y) for y in outputs])
    similarities = vectors[len(DOCUMENTS) :] @ vectors[: len(DOCUMENTS)].T
    print(f"\nThe nearest of {len(DOCUMENTS)} sentences to each question, by the engine's embeddings:")
    for query, scores in zip(QUERIES, similarities, strict=True):
        print(f"  {query}\n    {DOCUMENTS[scores.argmax()]} (cosine {scores.max():.2f})")
    print("\nSpeed (median), beside ONNX Runtime in FP32 on the CPU:")
    for sample, ours in zip(timed, times, strict=True):
        print(f"  {length(sample):2} tokens: {ours:.3f} ms against {session_ms(session, sample):.3f} ms")
    print(f"Error: {error:.2g} against ONNX Runtime in FP32 (rel-l2, worst of {len(samples)} new sentences)")
    if not error <= TOLERANCE:
        print(f"That is not within the tolerance of {TOLERANCE}.")
        return 1
    print(f"That is within the tolerance of {TOLERANCE}. The engine is {engine.relative_to(ROOT)}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
