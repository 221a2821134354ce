#!/usr/bin/env python3
"""One side of a job, in a process of its own so that its memory and its start are its own.

`prepare` builds the engine and saves the right results. The other sides print their figures as JSON.
"""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from traffic_jobs import MAKERS, Job, Run, on_host

ROUNDS = 2


def onnxruntime_side(model: Path, threads: int) -> Callable[[], Run]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return lambda: partial(onnxruntime.InferenceSession(model, options).run, None)


def on_gpu(feed: dict[str, Any]) -> dict[str, Any]:
    import torch

    return {name: torch.as_tensor(x, device="cuda") for name, x in feed.items()}


def pytorch_side(job: Job) -> Callable[[], Run]:
    """Eager. Its weights are on the host already, where Ridgeline's are in a file."""
    import torch

    assert job.module is not None
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = True
    dtype = torch.float16 if job.gpu_precision == "fp16" else torch.float32
    module = job.module().to(dtype)

    def run(feed: dict[str, Any]) -> list[Any]:
        out = module(*(x.to(dtype) if x.is_floating_point() else x for x in on_gpu(feed).values()))
        if isinstance(out, torch.Tensor):
            return [out]
        return list(out[0].values() if isinstance(out[0], dict) else out)

    def start() -> Run:
        module.cuda()
        return run

    return start


def ridgeline_side(engine: Path, device: str, threads: int) -> Callable[[], Run]:
    import ridgeline

    def start() -> Run:
        opened = ridgeline.Engine(engine, threads=threads)
        return lambda feed: list(opened.run(on_gpu(feed) if device == "cuda" else feed).values())

    return start


def memory_mib(device: str, host_field: str) -> float:
    if device == "cuda":
        import torch

        free, total = torch.cuda.mem_get_info()
        return float(total - free) / 2**20
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[host_field].split()[0]) / 1024


def loss(results: list[np.ndarray], right: list[np.ndarray]) -> float:
    return max(
        float(np.linalg.norm(y - r) / (np.linalg.norm(r) + 1e-30))
        if y.shape == r.shape and np.isfinite(y).all()
        else np.inf
        for y, r in zip(results, right, strict=True)
    )


def serve_once(job: Job, start: Callable[[], Run], device: str) -> tuple[dict[str, float], list[np.ndarray]]:
    """Opens the side anew, and times the whole traffic, first calls included."""
    before, opening = memory_mib(device, "VmRSS"), time.perf_counter()
    run = start()
    answered: list[float] = []

    def watched(feed: dict[str, Any]) -> list[Any]:
        outputs = run(feed)
        if not answered:
            on_host(outputs[0])
            answered.append(time.perf_counter())
        return outputs

    serving = time.perf_counter()
    results = job.serve(watched)
    seconds = time.perf_counter() - serving
    memory = memory_mib(device, "VmHWM") - before
    return {"seconds": seconds, "first_answer_s": answered[0] - opening, "memory_mib": memory}, results


def prepare(job: Job, args: argparse.Namespace) -> None:
    import ridgeline

    precision = {"precision": job.gpu_precision} if args.device == "cuda" else {}
    options = {"device": args.device, "threads": args.threads, "quiet": True, **precision, **job.shapes}
    try:
        ridgeline.build(job.model, args.engine, **options)
    except ridgeline.Error as error:
        sys.exit(str(error))
    np.savez(args.right, *job.serve(onnxruntime_side(job.floats or job.model, args.threads or 2)()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["prepare", "ridgeline", "peer"])
    parser.add_argument("job", choices=list(MAKERS))
    parser.add_argument("work", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    args.engine, args.right = (args.work / args.job / name for name in ("engine", "right.npz"))
    with contextlib.redirect_stdout(sys.stderr):
        job = MAKERS[args.job](args.work, args.device == "cpu")
        if args.side == "prepare":
            return prepare(job, args)
        if args.side == "ridgeline":
            start = ridgeline_side(args.engine, args.device, args.threads)
        else:
            start = pytorch_side(job) if args.device == "cuda" else onnxruntime_side(job.model, args.threads)
    rounds = [serve_once(job, start, args.device) for _ in range(ROUNDS)]
    first, right = rounds[0][0], list(np.load(args.right).values())
    best = {"seconds": min(figures["seconds"] for figures, _ in rounds), "first_round_s": first["seconds"]}
    print(json.dumps(first | best | {"loss": max(loss(results, right) for _, results in rounds)}))


if __name__ == "__main__":
    main()
