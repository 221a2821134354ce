"""The benchmark's record: one JSON line for each workload and phase."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

Row = dict[str, Any]
#: The rows that count, by workload and phase.
Sheet = dict[tuple[str, str], Row]

PUBLISHED = Path(__file__).with_name("published")

# An arena may be this many times the activations that are live at once, plus the workspace allowed.
ARENA_SLACK = 1.2
# Like for like, an engine may lose this much. A quantised job may lose twice what its peer does.
LIKE_LOSS = {"cuda": 0.01, "cpu": 1e-4}


def read_rows(path: Path) -> list[Row]:
    return (
        [json.loads(line) for line in path.read_text().splitlines() if line.strip()] if path.exists() else []
    )


def sheet_of(rows: Iterable[Row]) -> Sheet:
    """The latest row wins. It outdates those of its workload that another machine gave."""
    sheet: Sheet = {}
    for row in rows:
        name = row["workload"]
        sheet = {key: old for key, old in sheet.items() if key[0] != name or old["machine"] == row["machine"]}
        sheet[name, row["phase"]] = row
    return sheet


class Results:
    """A row counts only on its own kind of machine, and for the settings that its phase was run with."""

    def __init__(self, path: Path, machine: str, commit: str, settings: Mapping[str, Row]) -> None:
        self.path, self.machine, self.commit, self.settings = path, machine, commit, settings
        self.sheet = sheet_of(filter(self.counts, read_rows(path)))

    def counts(self, row: Row) -> bool:
        return bool(row.get("machine") == self.machine and row["settings"] == self.settings.get(row["phase"]))

    def add(self, workload: str, phase: str, values: Row) -> None:
        origin = {"machine": self.machine, "commit": self.commit, "settings": self.settings[phase]}
        self.sheet[workload, phase] = row = {"workload": workload, "phase": phase, **origin, **values}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def keep_peers(self, rows: Iterable[Row]) -> None:
        """Takes the peers' times from an earlier run on this kind of card."""
        for row in filter(self.counts, rows):
            if row["phase"] == "peers" and not self.done(row["workload"], "peers"):
                self.add(row["workload"], "peers", row)

    def done(self, workload: str, phase: str) -> bool:
        """Only a peer that is timed by itself outlasts a change to Ridgeline."""
        row = self.sheet.get((workload, phase))
        if row is None or "failed" in row:
            return False
        return bool(row["commit"] == self.commit or (phase == "peers" and "ridgeline" not in row))


def problems(sheet: Sheet, workload: str) -> list[str]:
    """Failed steps and broken promises."""
    rows = {phase: row for (name, phase), row in sheet.items() if name == workload}
    found = [row["failed"] for row in rows.values() if "failed" in row]
    plain, tune, job = (rows.get(phase, {}) for phase in ("plain", "tune", "traffic"))
    for row in (row for row in (plain, job) if "loss" in row):
        peers = row.get("peer_loss", 0)
        if not row["loss"] <= max(
            LIKE_LOSS[row["settings"]["device"]], 2 * peers if math.isfinite(peers) else 0
        ):
            found.append(f"the loss, {row['loss']:.2g}, is more than its precision explains")
    if "loss" in tune and not tune["loss"] <= tune["settings"]["tolerance"]:
        found.append(f"the held-out loss, {tune['loss']:.2g}, is not within {tune['settings']['tolerance']}")
    if not tune.get("same_bytes", True):
        found.append("`build --plan` gave other bytes than `tune`")
    if memory := tune.get("device_memory"):
        allowed = ARENA_SLACK * memory["live"] + tune["workspace"]
        if memory["arena"] > allowed:
            found.append(f"the arena has {memory['arena']} bytes, and {allowed:.0f} are allowed")
    return [f"{workload}: {text}" for text in found]
