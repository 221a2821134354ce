"""The benchmark's record, one JSON line for each workload and phase, and its table."""

import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]

PEERS = {
    "eager_tf32": "Eager TF32",
    "eager_fp16": "Eager FP16",
    "compiled_fp16": "Compiled FP16",
    "onnxruntime_fp32": "ONNX Runtime FP32",
    "openvino_fp32": "OpenVINO FP32",
}


# An arena may be this many times the activations that are live at once, plus the workspace allowed.
ARENA_SLACK = 1.2


class Results:
    """A line counts only for the settings that its phase was run with, and the latest one wins."""

    def __init__(self, path: Path, settings: Mapping[str, Row]) -> None:
        self.path, self.settings = path, settings
        self.rows: list[Row] = []
        if path.exists():
            self.rows = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]

    def add(self, workload: str, phase: str, values: Row) -> None:
        row = {"workload": workload, "phase": phase, "settings": self.settings[phase], **values}
        self.rows.append(row)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def get(self, workload: str, phase: str) -> Row:
        """Empty if the phase has not run."""
        for row in reversed(self.rows):
            if (row["workload"], row["settings"]) == (workload, self.settings[phase]):
                if row["phase"] == phase:
                    return row
                if row["phase"] == "tune":
                    break  # earlier lines with the tuner's settings are about an engine that is gone
        return {}

    def done(self, workload: str, phase: str) -> bool:
        row = self.get(workload, phase)
        return bool(row) and "failed" not in row

    def problems(self, workload: str) -> list[str]:
        """Failed steps and broken promises."""
        rows = {phase: self.get(workload, phase) for phase in self.settings}
        found = [row["failed"] for row in rows.values() if "failed" in row]
        tolerance = self.settings["tune"]["tolerance"]
        if not rows["tune"].get("loss", 0) <= tolerance:
            found.append(f"the held-out loss, {rows['tune']['loss']:.2g}, is not within {tolerance}")
        if not rows["rebuild"].get("same_bytes", True):
            found.append("`build --plan` gave other bytes than `tune`")
        if memory := rows["tune"].get("device_memory"):
            allowed = ARENA_SLACK * memory["live"] + rows["tune"]["workspace"]
            if memory["arena"] > allowed:
                found.append(f"the arena has {memory['arena']} bytes, and {allowed:.0f} are allowed")
        return [f"{workload}: {text}" for text in found]


def cell(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def markdown(lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table(results: Results, workloads: Sequence[str]) -> str:
    """Markdown. Times are milliseconds, and beside each peer's is how many times faster Ridgeline is."""
    peers = [key for key in PEERS if any(key in results.get(name, "peers") for name in workloads)]
    ratios: dict[str, list[float]] = {key: [] for key in peers}
    header = ["Workload", "Ridgeline, ms", *(f"{PEERS[key]}, ms" for key in peers), "Held-out loss"]
    header += ["Wall clock / latency", "Arena / live"]
    header += ["Tune, s", "Peak memory, GB", "Build, s", "Build's loss", "Plan rebuilds"]
    lines = [header, ["---"] * len(header)]
    for name in workloads:
        build, tune, rebuild, theirs = (results.get(name, p) for p in ("build", "tune", "rebuild", "peers"))
        # A time taken in turn with the peer's is the one to compare with it.
        ours = theirs.get("ridgeline", {}).get("ms") or tune.get("latency_ms", {}).get("median")
        line = [name, cell(ours, ".3f")]
        for key in peers:
            ms = theirs.get(key, {}).get("ms")
            line.append(cell(ms, ".3f"))
            if ms and ours:
                ratios[key].append(ms / ours)
                line[-1] += f" ({ms / ours:.2f}x)"
        memory = tune.get("peak_memory_bytes")
        wall, held = tune.get("wall_ms_a_run"), tune.get("device_memory")
        line += [cell(tune.get("loss"), ".2g"), cell(wall and wall / tune["latency_ms"]["median"], ".3f")]
        line += [cell(held and held["arena"] / max(held["live"], 1), ".2f"), cell(tune.get("wall_s"), ".0f")]
        line += [cell(memory and memory / 1e9, ".2f"), cell(build.get("wall_s"), ".1f")]
        line += [
            cell(build.get("loss"), ".2g"),
            {True: "yes", False: "NO", None: ""}[rebuild.get("same_bytes")],
        ]
        lines.append(line)
    means = [f"{statistics.geometric_mean(r):.2f}x over {len(r)}" if r else "" for r in ratios.values()]
    footer = ["Geometric mean", "", *means]
    lines.append(footer + [""] * (len(header) - len(footer)))
    return markdown(lines)


def gains_table(results: Results, workloads: Sequence[str]) -> str:
    """What the default route gains at the winner's precision, and what which other knobs add."""
    lines = [["Workload", "From precision", "From the other knobs", "The winner's knobs"], ["---"] * 4]
    for name in workloads:
        if summary := results.get(name, "tune").get("summary"):
            gains = [cell(summary["speedup"][key], ".2f") for key in ("precision", "other_knobs")]
            knobs = dict.fromkeys(f"`{knob['name']}={knob['value']}`" for knob in summary["knobs"])
            lines.append([name, *gains, " ".join(knobs)])
    return markdown(lines)
