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

from cpu_peers import CPU_PEERS
from exports import Workload
from processes import Finished, run
from results import Row

STEP_TIMEOUT_S = 400
# What the peers compute in. Seeded weights have no outliers, so they say nothing of 8 bits.
PRECISIONS = {"cuda": "fp16", "cpu": "fp32"}
ROUNDS, TURN_S = 5, 0.5
# A slow workload gets fewer rounds, once they have taken this long.
ENOUGH_S = 20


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
        self.plain = self.folder / "plain.engine"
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

    def bench(self, engine: Path, cache: str, *flags: object) -> Row:
        flags = ("--data", self.workload.held_out, "--seconds", TURN_S, *flags)
        return dict(json.loads(self.call("bench", "bench", engine, *flags, cache=cache).stdout))

    def build(self) -> Row:
        """A plain `build` in the peers' precision, which gets no samples. Others may run beside it."""
        self.compile("build", "build", self.plain, "--precision", PRECISIONS[self.device])
        return {"loss": self.loss(self.plain, "build")}

    def time_plain(self) -> Row:
        bench = self.bench(self.plain, "build", "--profile")
        kept = ("name", "op", "tactic", "ms", "floor_ms", "launch_ms", "last_resort")
        return {
            "ms": bench["latency_ms"]["median"],
            "versions": bench["device"]["versions"],
            "layers": [{key: layer[key] for key in kept} for layer in bench["layers"]],
        }

    def tune(self, tolerance: float, budget: float, extra: Sequence[str]) -> Row:
        flags = ["--data", self.workload.folder, "--tolerance", tolerance, "--budget", budget, *extra]
        flags += ["--save-plan", self.plan]
        if not any(word.startswith(("--precision", "--routes")) for word in extra):
            flags += ["--precision", PRECISIONS[self.device]]
        done = self.compile("tune", "tune", self.tuned, *flags, timeout=budget + STEP_TIMEOUT_S)
        bench = self.bench(self.tuned, "tune")
        return {
            "same_bytes": self.rebuilds(),
            "wall_s": done.wall_s,
            "peak_memory_bytes": done.peak_bytes,
            "loss": self.loss(self.tuned, "tune"),
            "ms": bench["latency_ms"]["median"],
            "wall_ms_a_run": bench["wall_ms"] / bench["runs"],
            "device_memory": bench["memory"],
            "workspace": json.loads(self.plan.read_text())["constraints"]["workspace"],
            "route": json.loads(done.stdout)["winner"]["route"],
        }

    def rebuilds(self) -> bool:
        """Whether `build --plan` gives the tuned engine, with no samples and none of the tuner's caches."""
        engine = self.folder / "rebuilt.engine"
        self.compile("rebuild", "build", engine, "--plan", self.plan)
        same = filecmp.cmp(engine, self.tuned, shallow=False)
        engine.unlink()
        return same

    def against_cpu_peers(self) -> Row:
        """Times all in turn, so that a change in the machine's load falls on all."""
        inputs = self.workload.held_out_tensors("input")
        peers = {name: load(self.workload.model, self.threads or 0) for name, load in CPU_PEERS.items()}
        errors = {name: self.workload.loss(peer.run(inputs)) for name, peer in peers.items()}

        rounds: list[list[float]] = []
        end = time.monotonic() + ENOUGH_S
        while len(rounds) < ROUNDS and time.monotonic() < end:
            rounds.append(
                [
                    self.bench(self.plain, "build")["latency_ms"]["median"],
                    *(peer.median_ms(inputs, TURN_S) for peer in peers.values()),
                ]
            )
        ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
        row: Row = {
            "ridgeline": {"ms": ours},
            "versions": {peer.name: peer.version for peer in peers.values()},
        }
        return row | {name: {"ms": ms, "error": errors[name]} for name, ms in zip(peers, theirs, strict=True)}
