"""Configures and builds the tree in build/."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools import deps
from tools.shell import BUILD, CACHE, ROOT, output, run

TRIPLE = "x86_64-conda-linux-gnu"
BACK_ENDS = ["reference", "cpu", "cuda"]
EXECUTABLE = BUILD / "bin/ridgeline"
CONFIGURE_LOG = BUILD / "configure.log"


@dataclass(frozen=True)
class Options:
    jobs: int
    cuda: bool
    tests: bool = True
    sanitized: bool = False

    @property
    def folder(self) -> Path:
        return BUILD / "sanitized" if self.sanitized else BUILD


def environment(toolchain: Path) -> dict[str, str]:
    """Lets checkouts in different folders, each with a toolchain of its own, share compiled objects."""
    return {
        "PATH": f"{toolchain / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "CCACHE_DIR": str(CACHE / "ccache"),
        "CCACHE_BASEDIR": str(ROOT),
        "CCACHE_NOHASHDIR": "1",
        # By default a compiler is known by its file's date, which differs between installs.
        "CCACHE_COMPILERCHECK": f"string:{next(toolchain.glob('conda-meta/gxx_impl_*.json')).stem}",
    }


def clang_flags(toolchain: Path) -> list[str]:
    """Gives Clang the C and C++ libraries that GCC has."""
    return [f"--sysroot={toolchain / TRIPLE / 'sysroot'}", f"--gcc-toolchain={toolchain}"]


def compiler(options: Options, toolchain: Path) -> dict[str, str | Path]:
    if not options.sanitized:
        return {"CMAKE_CXX_COMPILER": toolchain / f"bin/{TRIPLE}-g++"}
    clang = deps.clang()
    return {
        "CMAKE_CXX_COMPILER": clang / "bin/clang++-22",
        "CMAKE_CXX_FLAGS": shlex.join([*clang_flags(toolchain), f"-B{toolchain / 'bin'}"]),
    }


def configure(options: Options) -> Path:
    """Writes the build files and compile_commands.json, and returns the toolchain."""
    toolchain = deps.toolchain()
    cmake, env = toolchain / "bin/cmake", environment(toolchain)
    stamp = options.folder / "dependencies.txt"
    wanted = "\n".join(
        [str(toolchain), *deps.pins("toolchain"), *(deps.pins("clang") if options.sanitized else [])]
    )
    stale = not stamp.exists() or stamp.read_text() != wanted
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        **compiler(options, toolchain),
        "CMAKE_CXX_COMPILER_LAUNCHER": toolchain / "bin/ccache",
        "CMAKE_PREFIX_PATH": toolchain,
        "Python_EXECUTABLE": Path(sys.executable).resolve(),
        "nanobind_DIR": next(deps.python("package").parents[1].glob("lib/*/site-packages/nanobind/cmake")),
        "ONNXRUNTIME_HEADERS": deps.onnxruntime(),
        "RIDGELINE_CUDA": "ON" if options.cuda else "OFF",
        "RIDGELINE_SANITIZE": "ON" if options.sanitized else "OFF",
        "RIDGELINE_TESTS": "ON" if options.tests else "OFF",
    }
    # CMake would keep what it found for the Python of an earlier run.
    flags = ["-U_Python*", "-UNB_*", *(f"-D{name}={value}" for name, value in settings.items())]
    flags += ["--fresh"] if stale else []
    log = output([cmake, "-S", ROOT, "-B", options.folder, "-G", "Ninja", *flags], env)
    (options.folder / CONFIGURE_LOG.name).write_text(log)
    if stale:
        # A package's headers keep the date of their release, so Ninja would not see them change.
        output([cmake, "--build", options.folder, "--target", "clean"], env)
        stamp.write_text(wanted)
    return toolchain


def back_ends() -> list[str]:
    """Those that the configured tree builds."""
    commands = (BUILD / "compile_commands.json").read_text()
    return [name for name in BACK_ENDS if f"/ridgeline_{name}.dir/" in commands]


def describe_back_ends() -> str:
    """Which back ends the configured tree builds, and CMake's reason if CUDA is not among them."""
    names = back_ends()
    text = f"back ends: {', '.join(names)}"
    if "cuda" not in names:
        reasons = re.findall(r"^-- (.*CUDA back end.*)$", CONFIGURE_LOG.read_text(), re.M)
        text += f". {' '.join(reasons) or f'No CUDA back end: see {CONFIGURE_LOG}'}"
    return text


def build(options: Options, targets: Sequence[str] = ()) -> Path:
    """Builds the targets, or everything, and returns the toolchain."""
    toolchain = configure(options)
    ninja = toolchain / "bin/ninja"
    run([ninja, "-C", options.folder, f"-j{options.jobs}", "-k0", *targets], environment(toolchain))
    return toolchain
