"""Takes one workload through Ridgeline, and times the CPU's peers beside it."""

import filecmp
import importlib.util
import json
import os
import shutil
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cpu_peers import CPU_PEERS, Peer
from exports import Workload
from processes import Finished, run

Row = dict[str, Any]

STEP_TIMEOUT_S = 90
ROUNDS = 5


def library_path() -> str:
    """LD_LIBRARY_PATH, then the NVIDIA libraries that came with PyTorch: those that the peer uses."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    folders = [str(Path(root, package, "lib")) for root in roots for package in ("cudnn", "cu13")]
    return os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))


class Measurement:
    """The steps for one workload on one device. Engines, plans and logs stay in `folder`."""

    def __init__(self, ridgeline: Path, workload: Workload, device: str, threads: int | None) -> None:
        self.ridgeline, self.workload, self.device, self.threads = ridgeline, workload, device, threads
        self.folder = workload.folder.with_name(device.replace(":", "_"))
        self.tuned = self.folder / "tuned.engine"
        self.plan = self.folder / "plan.json"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def call(self, step: str, *args: object, cache: str = "", timeout: float = STEP_TIMEOUT_S) -> Finished:
        """Each step starts from empty caches, unless it names an earlier step's."""
        caches = self.folder / f"{cache or step}.cache"
        caches.mkdir(exist_ok=True)
        env = {
            "XDG_CACHE_HOME": str(caches),
            "CUDA_CACHE_PATH": str(caches / "cuda"),
            "LD_LIBRARY_PATH": library_path(),
        }
        threads = ["--threads", self.threads] if self.threads else []
        return run([self.ridgeline, *args, *threads, "--json"], self.folder / f"{step}.log", env, timeout)

    def compile(self, step: str, command: str, engine: Path, *args: object, **options: Any) -> Finished:
        return self.call(
            step, command, self.workload.model, "-o", engine, "--device", self.device, *args, **options
        )

    def loss(self, engine: Path, cache: str) -> float:
        out = self.folder / f"{engine.stem}.outputs"
        self.call("run", "run", engine, "--data", self.workload.held_out, "--out", out, cache=cache)
        return self.workload.loss(np.load(out / "test_data_set_0/output_0.npy"))

    def bench(self) -> Row:
        done = self.call("bench", "bench", self.tuned, "--data", self.workload.held_out, cache="tune")
        return dict(json.loads(done.stdout))

    def build(self) -> Row:
        """A plain `build`: the default route, in the model's own precision."""
        engine = self.folder / "built.engine"
        done = self.compile("build", "build", engine)
        row = {"wall_s": done.wall_s, "loss": self.loss(engine, "build")}
        engine.unlink()
        return row

    def tune(self, tolerance: float, budget: float, extra: Sequence[str]) -> Row:
        flags = ["--data", self.workload.folder, "--tolerance", tolerance, "--budget", budget, *extra]
        flags += ["--save-plan", self.plan]
        done = self.compile("tune", "tune", self.tuned, *flags, timeout=budget + STEP_TIMEOUT_S)
        bench = self.bench()
        return {
            "wall_s": done.wall_s,
            "peak_memory_bytes": done.peak_bytes,
            "loss": self.loss(self.tuned, "tune"),
            "latency_ms": bench["latency_ms"],
            "wall_ms_a_run": bench["wall_ms"] / bench["runs"],
            "device_memory": bench["memory"],
            "workspace": json.loads(self.plan.read_text())["constraints"]["workspace"],
            "summary": json.loads(done.stdout),
        }

    def rebuild(self) -> Row:
        """`build --plan`, with no samples and none of the tuner's caches."""
        engine = self.folder / "rebuilt.engine"
        done = self.compile("rebuild", "build", engine, "--plan", self.plan)
        row = {"wall_s": done.wall_s, "same_bytes": filecmp.cmp(engine, self.tuned, shallow=False)}
        engine.unlink()
        return row

    def against_cpu_peers(self) -> Row:
        """Times all in turn, so that a change in the machine's load falls on all."""
        inputs = self.workload.held_out_tensors("input")
        peers = {name: load(self.workload.model, self.threads or 0) for name, load in CPU_PEERS.items()}

        def turn(peer: Peer) -> dict[str, float]:
            peer.run(inputs)
            times: list[float] = []
            while len(times) < 3 or sum(times) < 1000:
                start = time.perf_counter()
                peer.run(inputs)
                times.append(1000 * (time.perf_counter() - start))
            return {"median": statistics.median(times), "min": min(times)}

        def overall(rounds: Sequence[dict[str, float]]) -> Row:
            medians, minima = ([times[name] for times in rounds] for name in ("median", "min"))
            return {"ms": round(statistics.median(medians), 4), "min_ms": round(min(minima), 4)}

        ours, *theirs = zip(
            *([self.bench()["latency_ms"], *map(turn, peers.values())] for _ in range(ROUNDS)), strict=True
        )
        row = {"ridgeline": overall(ours)}
        for (name, peer), rounds in zip(peers.items(), theirs, strict=True):
            row[name] = {
                **overall(rounds),
                "error": self.workload.loss(peer.run(inputs)),
                "version": peer.version,
            }
        return row
