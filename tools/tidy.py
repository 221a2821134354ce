"""Runs clang-tidy in parallel, and remembers which sources were clean."""

import functools
import hashlib
import json
import re
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools import deps
from tools.build import clang_flags
from tools.shell import BUILD, CACHE, ROOT, say

# A quoted macro may be the operand of an #include, so it counts too.
INCLUDE = re.compile(rb'^\s*#\s*(?:include|define\s+\w+)\s*["<]([\w./+-]+)[">]', re.M)


@dataclass(frozen=True)
class Unit:
    """A source file, or a batch of them that CMake has written, and the command that compiles it."""

    source: Path
    command: str


@functools.cache
def direct_includes(file: Path, folders: tuple[Path, ...]) -> list[Path]:
    names = (name.decode() for name in INCLUDE.findall(file.read_bytes()))
    candidates = (folder / name for name in names for folder in (file.parent, *folders))
    return [candidate.resolve() for candidate in candidates if candidate.is_file()]


def inputs(unit: Unit) -> set[Path]:
    """The source and every project header that it may include, under any condition."""
    folders = tuple(Path(word[2:]) for word in shlex.split(unit.command) if word.startswith("-I"))
    found, pending = {unit.source}, [unit.source]
    while pending:
        new = set(direct_includes(pending.pop(), folders)) - found
        found |= new
        pending += new
    return found


def fingerprint(unit: Unit, settings: Iterable[str], root: Path) -> str:
    """Changes with anything that can change the verdict, and not with the checkout's folder."""
    configs = [folder / ".clang-tidy" for folder in unit.source.parents if folder.is_relative_to(root)]
    files = inputs(unit) | {config for config in configs if config.exists()}
    contents = sorted(f"{file} {hashlib.sha256(file.read_bytes()).hexdigest()}" for file in files)
    text = "\n".join([*settings, *shlex.split(unit.command), *contents])
    return hashlib.sha256(text.replace(str(root), "").encode()).hexdigest()


def tidy(files: Sequence[Path], toolchain: Path, jobs: int) -> bool:
    """Checks each compiled source that is, or includes, one of the files. build/ must be configured."""
    compiler_flags = [
        *clang_flags(toolchain),
        "-Wno-unknown-warning-option",
        "-Wno-error",
    ]
    command = [str(deps.clang() / "bin/clang-tidy"), "-p", str(BUILD), "--quiet"]
    command += [f"--extra-arg={flag}" for flag in compiler_flags]
    # The pins stand for the linter itself and for the libraries' headers.
    settings = [*command, *deps.pins("clang"), *deps.pins("toolchain")]

    entries = json.loads((BUILD / "compile_commands.json").read_text())
    units = [Unit(Path(entry["file"]), entry["command"]) for entry in entries]
    units = [unit for unit in units if not inputs(unit).isdisjoint(files)]
    clean = CACHE / "clang-tidy"
    clean.mkdir(parents=True, exist_ok=True)
    marks = {unit: clean / fingerprint(unit, settings, ROOT) for unit in units}
    pending = [unit for unit in units if not marks[unit].exists()]
    say(f"clang-tidy: {len(pending)} to check, {len(units) - len(pending)} known to be clean")

    def check(unit: Unit) -> bool:
        done = subprocess.run([*command, unit.source], capture_output=True, errors="replace")
        if done.returncode != 0:
            print(done.stdout + done.stderr, flush=True)
        elif marks[unit].name == fingerprint(unit, settings, ROOT):  # it was not edited meanwhile
            marks[unit].touch()
        return done.returncode == 0

    with ThreadPoolExecutor(jobs) as pool:
        verdicts = list(pool.map(check, pending))
    return all(verdicts)
