"""Races Ridgeline's Python API against a peer on one job: ONNX Runtime on the CPU, and PyTorch on a GPU."""

import importlib.metadata
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from measure import STEP_TIMEOUT_S
from processes import run
from results import Row

# A shared processor's speed drifts, so there the sides take turns.
TURNS = {"cpu": 2, "cuda": 1}
# Downloads stay where they are, though each job gets empty caches.
HUB = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
PEERS = {"cpu": ("ONNX Runtime", "onnxruntime"), "cuda": ("PyTorch", "torch")}


@dataclass
class Race:
    job: str
    work: Path
    device: str
    threads: int | None
    package: Path

    @property
    def folder(self) -> Path:
        return self.work / self.device / self.job

    def call(self, side: str) -> str:
        script = Path(__file__).with_name("traffic_side.py")
        command = [sys.executable, script, side, self.job, self.folder.parent, "--device", self.device]
        env = {"PYTHONPATH": str(self.package), "XDG_CACHE_HOME": str(self.folder / "cache"), "HF_HOME": HUB}
        return run(
            [*command, "--threads", self.threads or 0], self.folder / f"{side}.log", env, STEP_TIMEOUT_S
        ).stdout

    def prepare(self) -> Row:
        """Afterwards the kernel cache holds only what `build` compiled. Others may run beside it."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.call("prepare")
        return {}

    def run(self) -> Row:
        """The best round counts. The other figures are those of each side's first."""
        turns = [
            {side: json.loads(self.call(side)) for side in ("peer", "ridgeline")}
            for _ in range(TURNS[self.device])
        ]
        row = {
            side: first | {"seconds": min(turn[side]["seconds"] for turn in turns)}
            for side, first in turns[0].items()
        }
        peer, package = PEERS[self.device]
        losses = {"loss": row["ridgeline"].pop("loss"), "peer_loss": row["peer"].pop("loss")}
        return row | losses | {"versions": {peer: importlib.metadata.version(package)}}
