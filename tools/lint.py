"""Runs the formatters and linters."""

from collections.abc import Sequence
from pathlib import Path

from tools import build, deps, option_types
from tools.shell import ROOT, DevError, require_all, succeeds
from tools.tidy import tidy

CODE_FOLDERS = ["bench", "examples", "include", "python", "src", "tests", "tools"]
CPP_SUFFIXES = {".c", ".cpp", ".cu", ".cuh", ".h"}


def code_files(paths: Sequence[Path]) -> list[Path]:
    """The project's files at or below the paths."""
    files = [ROOT / "dev", *(file for name in CODE_FOLDERS for file in (ROOT / name).rglob("*.*"))]
    files = [file for file in files if file != option_types.MODULE]
    return sorted(file for file in files if any(file.is_relative_to(path) for path in paths))


def lint(paths: Sequence[Path], fix: bool, options: build.Options) -> None:
    if missing := [str(path) for path in paths if not path.exists()]:
        raise DevError(f"no such file or folder: {', '.join(missing)}")
    files = code_files([path.resolve() for path in paths] or [ROOT])
    python = [file for file in files if file.suffix in (".py", ".pyi") or file == ROOT / "dev"]
    cpp = [file for file in files if file.suffix in CPP_SUFFIXES]
    if not python and not cpp:
        raise DevError("these paths hold none of the project's C++ or Python")

    results = {}
    if python:
        ruff, mypy = deps.python().with_name("ruff"), deps.python().with_name("mypy")
        if fix:
            succeeds([ruff, "check", "--fix-only", *python])
        results["ruff format"] = succeeds([ruff, "format", *([] if fix else ["--diff"]), *python])
        results["ruff check"] = succeeds([ruff, "check", *python])
        if not all(file.is_relative_to(ROOT / "tests") for file in python):
            option_types.write()
            results["mypy"] = succeeds([mypy])
    if cpp:
        mode = ["-i"] if fix else ["--dry-run", "--Werror"]
        results["clang-format"] = succeeds([deps.clang() / "bin/clang-format", *mode, *cpp])
        if not fix:
            results["clang-tidy"] = tidy(cpp, build.configure(options), options.jobs)
    require_all(results)
