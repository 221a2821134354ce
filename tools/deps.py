"""Installs the packages listed in tools/pins/NAME.txt into .deps/NAME, on first use."""

import fcntl
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from tools.shell import DEPS, ROOT, run, say

PIP_INSTALL = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]


def pins(name: str) -> list[str]:
    lines = (ROOT / f"tools/pins/{name}.txt").read_text().splitlines()
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


def ensure(name: str, install: Callable[[Path, list[str]], None]) -> Path:
    """Installs afresh unless the last install finished, with these pins, in this folder."""
    folder, stamp = DEPS / name, DEPS / f"{name}.installed"
    wanted = "\n".join([str(folder), *pins(name)])  # environments cannot be moved
    DEPS.mkdir(exist_ok=True)
    with (DEPS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder.is_dir() and stamp.exists() and stamp.read_text() == wanted):
            say(f"installing tools/pins/{name}.txt into .deps/{name}")
            stamp.unlink(missing_ok=True)
            if folder.exists():
                shutil.rmtree(folder)
            install(folder, pins(name))
            stamp.write_text(wanted)
    return folder


def install_venv(folder: Path, packages: list[str]) -> None:
    run([sys.executable, "-m", "venv", folder])
    run([folder / "bin/python", *PIP_INSTALL, *packages])


def install_conda(folder: Path, packages: list[str], flags: Sequence[str] = ()) -> None:
    if micromamba := shutil.which("micromamba"):
        channel = ["--override-channels", "--channel", "conda-forge"]
        run([micromamba, "create", "--yes", "--quiet", "--prefix", folder, *channel, *flags, *packages])
    else:
        run([python("rattler"), "-m", "tools.conda_install", folder, *flags, *packages])


def python(name: str = "python") -> Path:
    """The interpreter of a virtual environment."""
    return ensure(name, install_venv) / "bin/python"


def toolchain() -> Path:
    """The prefix that holds the compiler and the C++ libraries."""
    return ensure("toolchain", install_conda)


def clang() -> Path:
    """The prefix that holds Clang, clang-format and clang-tidy."""
    return ensure("clang", install_conda)


def onnxruntime() -> Path:
    """The folder of ONNX Runtime's headers."""
    prefix = ensure("onnxruntime", lambda folder, packages: install_conda(folder, packages, ["--no-deps"]))
    return prefix / "include/onnxruntime/core/session"


def triton() -> Path:
    """The folder of a Triton Inference Server."""

    def install(folder: Path, packages: list[str]) -> None:
        run([python(), *PIP_INSTALL, "--no-deps", "--target", folder, *packages])

    return ensure("triton", install) / "pytriton/tritonserver"
