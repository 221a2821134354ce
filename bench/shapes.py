#!/usr/bin/env python3
"""Times MiniLM on shapes that never repeat, against a peer, their repeats and fixed engines."""

import argparse
import itertools
import os
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ridgeline
import traffic_models as models
from traffic_jobs import Job, Run, made, on_host
from traffic_side import on_gpu, onnxruntime_side, pytorch_side

BUILD = Path(__file__).resolve().parents[1] / "build"
LARGEST = (16, 256)
Feed = dict[str, Any]


def feed_of(shape: tuple[int, int], device: str) -> Feed:
    ids = np.random.default_rng(shape).integers(1000, 30000, shape)
    feed = dict(zip(models.ENCODER_INPUTS, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True))
    return on_gpu(feed) if device == "cuda" else feed


def times_ms(run: Callable[[Feed], object], feeds: list[Feed], device: str, repeats: int) -> np.ndarray:
    """A row for each feed. Each call is waited for."""
    times = []
    for feed in (feed for feed in feeds for _ in range(repeats)):
        start = time.perf_counter()
        run(feed)
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return np.reshape(times, (-1, repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--count", type=int, default=300, metavar="N", help="shapes (default: %(default)s)")
    add("--fixed", type=int, default=8, metavar="N", help="of those, to build for (default: %(default)s)")
    add("--work", type=Path, default=BUILD / "bench", metavar="DIR", help="for the model and its engine")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    device, path = args.device, args.work / "minilm_open.engine"
    model = made(path.with_suffix(".onnx"), lambda to: models.export_encoder(models.seeded_encoder(), to))
    options = {"device": device, "precision": "fp16" if device == "cuda" else "fp32", "quiet": True}
    shapes = random.Random(0).sample(
        list(itertools.product(range(1, LARGEST[0] + 1), range(4, LARGEST[1] + 1))), 2 * args.count
    )
    feeds = [feed_of(shape, device) for shape in shapes]
    served, unseen = feeds[: args.count], feeds[args.count :]

    ridgeline.build(model, path, **options)
    start = time.perf_counter()
    engine = ridgeline.Engine(path)
    print(f"Opening: {time.perf_counter() - start:.2f} s")
    ours = times_ms(engine.run, served, device, 1)
    job = Job(model, lambda _: [], module=models.seeded_encoder)
    # cuDNN's attention would cost PyTorch tens of milliseconds for each new shape.
    torch.backends.cuda.enable_cudnn_sdp(False)
    peer: Run = (pytorch_side(job) if device == "cuda" else onnxruntime_side(model, 0))()
    peer(unseen[0])
    first, second = times_ms(peer, served, device, 2).sum(axis=0)
    print(f"{args.count} shapes, first calls included: {ours.sum():.0f} ms, the slowest {ours.max():.2f} ms")
    print(f"The peer's first calls: {first:.0f} ms, {first / ours.sum():.2f}x")
    print(f"The peer's second calls: {second:.0f} ms, {second / ours.sum():.2f}x")
    pairs = ((on_host(engine(**feed)), on_host(peer(feed)[0]).astype(float)) for feed in served[:20])
    print(f"The worst loss of 20: {max(np.linalg.norm(y - r) / np.linalg.norm(r) for y, r in pairs):.2g}")

    again = times_ms(engine.run, unseen, device, 4)
    later = np.median(again[:, 1:], axis=1)
    middle, high = np.percentile(again[:, 0] - later, [50, 95])
    print(f"A new shape's extra time: median {middle:.3f} ms, 95th percentile {high:.3f} ms")
    print(f"A repeated shape's time: median {np.median(later):.3f} ms")

    ratios = []
    for shape, feed in zip(shapes[: args.fixed], served, strict=False):
        fixed = ridgeline.build(model, shapes=dict.fromkeys(feed, shape), **options)
        one, other = (np.median(times_ms(side.run, [feed], device, 30)[0, 10:]) for side in (engine, fixed))
        print(f"{shape[0]}x{shape[1]}: {one:.3f} ms, and a fixed engine {other:.3f} ms")
        ratios.append(one / other)
    print(f"Over fixed engines: {np.exp(np.log(ratios).mean()):.2f} times their time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as caches:
        # No kernel is left from an earlier run, in our cache or in NVIDIA's.
        os.environ.update(XDG_CACHE_HOME=caches, CUDA_CACHE_PATH=str(Path(caches) / "cuda"))
        main()
