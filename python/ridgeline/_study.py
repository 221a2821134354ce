"""The record of one tuning run."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from ridgeline._core import InputError
from ridgeline._engine import Engine
from ridgeline._jobs import run_job
from ridgeline._options import PickOptions, StrPath, Tolerance


@dataclass(frozen=True)
class Trial:
    """What became of one route. The figures are None unless it was measured. `details` is all of its JSON."""

    id: int
    route: str
    status: str
    loss: float | None
    latency_ms: float | None
    speedup: float | None
    details: dict[str, Any] = field(repr=False, compare=False)


def trial_of(row: dict[str, Any]) -> Trial:
    loss, latency_ms, speedup = (
        None if row.get(key) is None else float(row[key]) for key in ("loss", "latency_ms", "speedup")
    )
    return Trial(row["id"], row["route"], row["status"], loss, latency_ms, speedup, row)


class Study:
    """`summary` is what `ridgeline inspect --json` prints. `frontier` has the winners of all tolerances."""

    #: The temporary folder that holds it or its model, if there is one.
    _folder: object = None

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).absolute()
        self.summary = run_job("inspect", path)
        if self.summary["kind"] != "study":
            raise InputError(f"'{path}' is not a study, but a file of the kind '{self.summary['kind']}'")
        on_cpu = str(self.summary["device"]).startswith("cpu")
        self._threads = int(self.summary["conditions"]["threads"]) if on_cpu else None
        self.trials = [trial_of(row) for row in self.summary["trials"]]
        self.winner = trial_of(self.summary["winner"]) if self.summary["winner"] else None
        by_id = {row["id"]: row for row in self.summary["trials"]}
        self.frontier = [trial_of(by_id[point["id"]] | point) for point in self.summary["frontier"]]

    def pick(
        self, tolerance: Tolerance, output: StrPath | None = None, **options: Unpack[PickOptions]
    ) -> Engine:
        """The winner for another tolerance, with no new trials. Each option is a flag of `ridgeline pick`."""
        folder = tempfile.TemporaryDirectory(prefix="ridgeline-")
        output = output or Path(folder.name, "model.engine")
        options.setdefault("threads", self._threads)
        run_job("pick", self.path, output, {"tolerance": tolerance, **options})
        engine = Engine(output, options.get("device"), options["threads"])
        engine.study, engine._folder = self, folder
        return engine

    def write_report(self, path: StrPath, data: StrPath | None = None) -> None:
        """One HTML file that works offline. With `data`, a folder of samples, it shows the worst of them."""
        run_job("report", self.path, path, {"data": data})

    def __repr__(self) -> str:
        return f"<ridgeline.Study '{self.path}': {len(self.trials)} trials>"
