"""Runs the benchmark's programs, and measures their wall time and memory."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[object]

SAMPLE_PERIOD_S = 0.25


class StepError(Exception):
    """A step failed. It costs its workload, not the whole run."""


@dataclass(frozen=True)
class Finished:
    stdout: str
    wall_s: float
    peak_bytes: int


@contextlib.contextmanager
def started(command: Command, log: Path, env: Mapping[str, str]) -> Iterator[subprocess.Popen[str]]:
    """Starts a program in a process group of its own, of which nothing outlives the block."""
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            errors="replace",
            process_group=0,
        ) as process,
    ):
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def resident_bytes(root: int) -> int:
    """The sum, over a process and its living descendants, of each one's peak resident memory so far."""
    children: dict[int, list[int]] = {}
    peaks: dict[int, int] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, KeyError):  # it may end as we look
            lines = (path / "status").read_text(errors="replace").splitlines()
            status = dict(line.partition(":")[::2] for line in lines)
            children.setdefault(int(status["PPid"]), []).append(int(path.name))
            peaks[int(path.name)] = 1024 * int((status.get("VmHWM") or status["VmRSS"]).split()[0])
    family = [root]
    for pid in family:
        family += children.get(pid, [])
    return sum(peaks.get(pid, 0) for pid in family)


def run(command: Command, log: Path, env: Mapping[str, str], timeout: float) -> Finished:
    """Runs a program to its end, with its standard error in `log`. Any exit code but 0 is a StepError."""
    start, peak = time.monotonic(), 0
    with started(command, log, env) as process:
        while True:
            try:
                stdout, _ = process.communicate(timeout=SAMPLE_PERIOD_S)
                break
            except subprocess.TimeoutExpired:
                peak = max(peak, resident_bytes(process.pid))
                if time.monotonic() - start > timeout:
                    raise StepError(f"{log.stem}: stopped after {timeout:.0f} s; {tail(log)}") from None
        wall_s = time.monotonic() - start
    if process.returncode != 0:
        raise StepError(f"{log.stem}: exit {process.returncode}; {tail(log)}")
    return Finished(stdout, round(wall_s, 2), peak)


def tail(log: Path) -> str:
    return log.read_text(errors="replace").strip()[-600:]
