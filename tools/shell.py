"""Where things are, and how the commands start programs and fail."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
DEPS = ROOT / ".deps"
# Shared by all of a user's checkouts, so nothing kept there may depend on a checkout's folder.
CACHE = Path.home() / ".cache/ridgeline"

Command = Sequence[str | Path]


class DevError(Exception):
    """Ends ./dev with its message and no traceback."""


def say(text: str) -> None:
    print(f"dev: {text}", file=sys.stderr, flush=True)


def succeeds(command: Command, env: Mapping[str, str] | None = None) -> bool:
    """Runs a program in the checkout's root, with its output shown."""
    return subprocess.run(command, cwd=ROOT, env={**os.environ, **(env or {})}).returncode == 0


def run(command: Command, env: Mapping[str, str] | None = None) -> None:
    if not succeeds(command, env):
        raise DevError(f"this command failed: {shlex.join(map(str, command))}")


def output(command: Command, env: Mapping[str, str] | None = None) -> str:
    """Runs a program quietly and returns its standard output. All that it printed is shown on failure."""
    done = subprocess.run(
        command, cwd=ROOT, env={**os.environ, **(env or {})}, capture_output=True, errors="replace"
    )
    if done.returncode != 0:
        raise DevError(f"this command failed: {shlex.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def require_all(results: Mapping[str, bool]) -> None:
    """Closes a command whose steps all run, whether or not earlier ones failed."""
    if failed := [name for name, passed in results.items() if not passed]:
        raise DevError(f"failed: {', '.join(failed)}")
    say(f"passed: {', '.join(results)}")
