"""Lays out the Python package, as a wheel installs it, and is pip's build back end."""

import os
import shutil
import sys
import tarfile
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tools import build, bundle, deps, option_types
from tools.isolation import Isolation
from tools.shell import BUILD, ROOT, DevError, output, say

PACKAGE = BUILD / "package"
PROJECT: dict[str, Any] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
STEM = f"{PROJECT['name']}-{PROJECT['version']}"
# The toolchain's sysroot sets the oldest glibc.
PLATFORM = "manylinux_2_28_x86_64"


def metadata() -> str:
    lines = ["Metadata-Version: 2.4", f"Name: {PROJECT['name']}", f"Version: {PROJECT['version']}"]
    lines += [f"Summary: {PROJECT['description']}", f"License-Expression: {PROJECT['license']}"]
    lines += [f"Requires-Python: {PROJECT['requires-python']}", "Description-Content-Type: text/markdown"]
    lines += [f"Requires-Dist: {wanted}" for wanted in PROJECT["dependencies"]]
    for extra, needs in PROJECT["optional-dependencies"].items():
        lines += [f"Provides-Extra: {extra}", *(f'Requires-Dist: {x}; extra == "{extra}"' for x in needs)]
    return "\n".join([*lines, "", (ROOT / PROJECT["readme"]).read_text()])


def write_metadata(parent: Path) -> Path:
    folder = parent / f"{STEM}.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "METADATA").write_text(metadata())
    groups = {"console_scripts": PROJECT["scripts"], **PROJECT["entry-points"]}
    with (folder / "entry_points.txt").open("w") as file:
        for group, entries in groups.items():
            print(
                f"[{group}]", *(f"{name} = {value}" for name, value in entries.items()), sep="\n", file=file
            )
    return folder


def lay_out(toolchain: Path, cpu: bool = True) -> None:
    """Brings build/package up to date with the build. It can then be put on PYTHONPATH."""
    if not (BUILD / "bindings.txt").exists():
        raise DevError(f"the headers of {sys.executable} are missing. Install them, as Debian's python3-dev")
    bindings = BUILD / "lib" / (BUILD / "bindings.txt").read_text()
    files = bundle.with_libraries([bindings, *bundle.choose(BUILD, cpu, tests=False)], BUILD, toolchain)
    del files[f"lib/{bindings.name}"]
    option_types.write()
    isolation = Isolation(files, toolchain)

    package = PACKAGE / "ridgeline"
    for entry in [*PACKAGE.glob("*.dist-info"), *package.glob("*")]:
        if entry.name != "native":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "python/ridgeline", package, ignore=ignored, dirs_exist_ok=True)
    bundle.mirror(isolation.files, package / "native", toolchain, isolation.apply)
    bundle.install(bindings, package / bindings.name, toolchain, isolation.apply, "$ORIGIN/native/lib")

    information = write_metadata(PACKAGE)
    bundle.copy_licences(files.values(), toolchain, information / "licenses")
    python = f"cp3{sys.version_info.minor}"
    tag = f"cp312-abi3-{PLATFORM}" if ".abi3." in bindings.name else f"{python}-{python}-{PLATFORM}"
    (information / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")


def wheel(options: build.Options, out: Path, cpu: bool = True) -> Path:
    lay_out(build.build(options), cpu)
    say(build.describe_back_ends())
    scratch = BUILD / "wheel"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    output([deps.python("package"), "-m", "wheel", "pack", PACKAGE, "--dest-dir", scratch])
    [file] = scratch.iterdir()
    out.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(file, out / file.name))


# PEP 517's hooks.

Settings = Mapping[str, Any] | None


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    return write_metadata(Path(metadata_directory)).name


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    # With this, pip would hide the packages of the environments that the build makes.
    os.environ.pop("PYTHONPATH", None)
    options = build.Options(len(os.sched_getaffinity(0)), cuda=True, tests=False)
    return wheel(options, Path(wheel_directory).absolute()).name


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    path = Path(sdist_directory, f"{STEM}.tar.gz").absolute()
    information = write_metadata(BUILD / "sdist")
    with tarfile.open(path, "w:gz") as archive:
        archive.add(information / "METADATA", f"{STEM}/PKG-INFO")
        for name in output(["git", "ls-files", "-z"]).split("\0")[:-1]:
            archive.add(ROOT / name, f"{STEM}/{name}")
    return path.name
