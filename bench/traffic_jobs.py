"""Real jobs, in which no two calls need have the same shapes or values.

On the CPU they have trained weights. A GPU's host may have no network, so there they have seeded ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import traffic_models as models
from traffic_models import HEADS, LEAST_SCORE, MOST_BOXES, PAST, WIDTH

#: Gets NumPy's arrays, or outputs of its own, which may be on a GPU.
Run = Callable[[dict[str, Any]], list[Any]]
Serve = Callable[[Run], list[np.ndarray]]


@dataclass
class Job:
    model: Path
    #: Makes every call of the traffic, and returns the results that are compared.
    serve: Serve
    shapes: dict[str, Any] = field(default_factory=dict)
    #: The model that a quantised one was made from. Both sides' losses are against it.
    floats: Path | None = None
    #: Makes PyTorch's model, which takes the inputs in the order that `serve` gives them.
    module: Callable[[], Any] | None = None
    gpu_precision: str = "fp16"


def on_host(result: Any) -> np.ndarray:
    """A copy, as a client would be sent."""
    return np.array(result.cpu() if hasattr(result, "cpu") else result)


def each(feeds: list[dict[str, np.ndarray]], output: int = 0) -> Serve:
    return lambda run: [on_host(run(feed)[output]) for feed in feeds]


def made(path: Path, write: Callable[[Path], None]) -> Path:
    if not path.exists():
        unfinished = path.with_stem(f"{path.stem}_unfinished")
        write(unfinished)
        unfinished.rename(path)
    return path


def embed(work: Path, trained: bool, name: str, calls: int, batch: int, length: int) -> Job:
    rng, feeds = np.random.default_rng(0), []
    for _ in range(calls):
        ids = rng.integers(1000, 30000, (rng.integers(1, batch + 1), rng.integers(4, length + 1)))
        used = rng.integers(ids.shape[1] // 2, ids.shape[1] + 1, (len(ids), 1))
        mask = (np.arange(ids.shape[1]) < used).astype(np.int64)
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    shapes = {"max_shapes": {"input_ids": (32, 512)}}
    if trained:
        path, floats = (
            models.published("Xenova/all-MiniLM-L6-v2", f"onnx/{n}.onnx") for n in (name, "model")
        )
        return Job(path, each(feeds), shapes, floats)
    path = made(
        work / f"minilm_{batch}.onnx", lambda path: models.export_encoder(models.seeded_encoder(), path)
    )
    return Job(path, each(feeds), shapes, module=models.seeded_encoder)


def decode(run: Run, prompt: int = 16, steps: int = 96) -> list[np.ndarray]:
    """The tokens are fixed, so that both sides do the same work."""
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, prompt + steps))
    past, results, start = [np.zeros((1, HEADS, 0, WIDTH), np.float32)] * len(PAST), [], 0
    for end in range(prompt, prompt + steps):
        feed = {
            "input_ids": tokens[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        logits, *past = run(feed | dict(zip(PAST, past, strict=True)))
        results.append(on_host(logits[0, -1]))
        start = end
    return results


def generate(work: Path, trained: bool, bits: int) -> Job:
    module = partial(models.decoder, trained)
    floats = made(work / "distilgpt2_32.onnx", lambda path: models.export_decoder(module(), path))
    path = made(work / f"distilgpt2_{bits}.onnx", lambda path: models.quantise(floats, path, bits))
    largest = {"input_ids": (1, 64), "attention_mask": (1, 320), PAST[0]: (1, HEADS, 256, WIDTH)}
    shapes = {"max_shapes": largest, "min_shapes": {PAST[0]: (1, HEADS, 0, WIDTH)}}
    return Job(path, decode, shapes, floats, module)


def detect(work: Path, _trained: bool) -> Job:
    """The scores are compared. In 16 bits they would tie, and other boxes would be kept."""
    images = np.load(made(work / "images.npy", lambda path: np.save(path, models.photographs())))
    path = made(work / "ssdlite.onnx", lambda path: models.export_detector(models.detector(), path))
    scores_of = each([{"images": image[None]} for image in images], 1)

    def serve(run: Run) -> list[np.ndarray]:
        # Rounding may put a box on either side of the threshold, so a missing one counts as lying on it.
        return [np.pad(y, (0, MOST_BOXES - len(y)), constant_values=LEAST_SCORE) for y in scores_of(run)]

    return Job(path, serve, module=models.detector, gpu_precision="tf32")


def speak(_work: Path, _trained: bool) -> Job:
    """A published voice. Its noise is scaled to 0, so that both sides give the same sound."""
    rng = np.random.default_rng(0)
    feeds = [
        {
            "input": rng.integers(3, 60, (1, n)),
            "input_lengths": np.array([n]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        for n in rng.integers(20, 120, 12)
    ]
    path = models.published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    return Job(path, each(feeds), {"max_shapes": {"input": (1, 512)}})


MAKERS: dict[str, Callable[[Path, bool], Job]] = {
    "queries": partial(embed, name="model", calls=200, batch=1, length=64),
    "batches": partial(embed, name="model", calls=40, batch=8, length=128),
    "generate": partial(generate, bits=32),
    "detect": detect,
    "speak": speak,
    "queries_int8": partial(embed, name="model_quantized", calls=200, batch=1, length=64),
    "generate_int8": partial(generate, bits=8),
    "generate_int4": partial(generate, bits=4),
}
