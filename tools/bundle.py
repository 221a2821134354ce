"""Copies a build, with the libraries that it needs, into a stripped folder that runs from anywhere."""

import json
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tools.build import BACK_ENDS, TRIPLE
from tools.shell import ROOT, DevError, output, say

# Lists the bundle's files, each with the size and date of its source.
MANIFEST = "manifest.json"

# Changes a copy in place.
Edit = Callable[[Path], None]


def choose(build: Path, cpu: bool, tests: bool) -> list[Path]:
    """The programs, the libraries and the back ends, and perhaps their test programs."""
    names = [name for name in BACK_ENDS if cpu or name != "cpu"]
    patterns = [
        "bin/ridgeline",
        "bin/ridgeline-worker",
        "lib/libridgeline.so",
        "lib/libridgeline_ort.so",
        *(f"lib/libridgeline_{name}*.so" for name in names),
    ]
    if tests:
        patterns += [f"bin/{name}*_test" for name in [*names, "api"]]
    return sorted(file for pattern in patterns for file in build.glob(pattern))


def with_libraries(roots: Iterable[Path], build: Path, toolchain: Path) -> dict[str, Path]:
    """Maps paths in the bundle to their sources.

    A library in neither the build nor the toolchain is the host's to supply: glibc, and NVIDIA's.
    """
    files = {str(root.relative_to(build)): root for root in roots}
    pending = list(files.values())
    while pending:
        for name in output([toolchain / "bin/patchelf", "--print-needed", pending.pop()]).split():
            path = f"lib/{name}"
            source = next((prefix / path for prefix in (build, toolchain) if (prefix / path).exists()), None)
            if source and path not in files:
                files[path] = source
                pending.append(source)
    return files


def patchelf(toolchain: Path, file: Path, *edits: str | Path) -> None:
    output([toolchain / "bin/patchelf", *edits, file])


def install(source: Path, target: Path, toolchain: Path, edit: Edit, search: str | None = None) -> None:
    """Copies a program or library, which then looks for libraries in `search`, or else in the bundle."""
    target.parent.mkdir(exist_ok=True)
    partial = target.with_name(f"{target.name}.partial")
    output([toolchain / f"bin/{TRIPLE}-strip", "--strip-unneeded", "-o", partial, source])
    edit(partial)
    # RPATH, unlike RUNPATH, outranks LD_LIBRARY_PATH, which may hold an older libstdc++.
    search = search or ("$ORIGIN" if target.parent.name == "lib" else "$ORIGIN/../lib")
    patchelf(toolchain, partial, "--force-rpath", "--set-rpath", search)
    partial.chmod(0o755)
    partial.replace(target)


def mirror(files: Mapping[str, Path], out: Path, toolchain: Path, edit: Edit = lambda _: None) -> None:
    """Makes the programs and libraries in `out` these, and copies only those that have changed."""
    manifest = out / MANIFEST
    if not manifest.exists():
        if out.exists() and any(out.iterdir()):
            raise DevError(f"{out} is not empty and is not a bundle. Name a new folder with --out.")
        out.mkdir(parents=True, exist_ok=True)
        manifest.write_text("{}")
    before = json.loads(manifest.read_text())
    now = {path: [file.stat().st_size, file.stat().st_mtime_ns] for path, file in sorted(files.items())}
    for file in [*out.glob("bin/*"), *out.glob("lib/*")]:
        if (path := str(file.relative_to(out))) in before and path not in now:
            file.unlink()
    for path, source in files.items():
        if before.get(path) != now[path] or not (out / path).exists():
            install(source, out / path, toolchain, edit)
    manifest.write_text(json.dumps(now))


def copy_licences(sources: Iterable[Path], toolchain: Path, out: Path) -> None:
    """Ours, and those of the packages that `sources` come from."""
    out.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(ROOT / "LICENSE", out / "LICENSE")
    wanted = {str(file.relative_to(toolchain)) for file in sources if file.is_relative_to(toolchain)}
    for record in toolchain.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if wanted.intersection(package["files"]):
            folder = out / "third-party" / package["name"]
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "NOTICE").write_text("{name} {version}, under {license}\n".format_map(package))
            for text in Path(package["extracted_package_dir"]).glob("info/licenses/**/*"):
                if text.is_file():
                    shutil.copyfile(text, folder / text.name)


def bundle(build: Path, toolchain: Path, out: Path, cpu: bool, tests: bool) -> None:
    """Makes the bundle, or brings the one in `out` up to date."""
    roots = choose(build, cpu, tests)
    if not roots:
        raise DevError(f"{build} holds no executable and no back end. Build them first.")
    files = with_libraries(roots, build, toolchain)
    mirror(files, out, toolchain)
    copy_licences(files.values(), toolchain, out)
    if "lib/libridgeline.so" in files:
        shutil.copytree(ROOT / "include", out / "include", dirs_exist_ok=True)
        shutil.copytree(build / "lib/cmake", out / "lib/cmake", dirs_exist_ok=True)
    megabytes = sum((out / path).stat().st_size for path in files) / 1e6
    say(f"{out}: {megabytes:.1f} MB with {', '.join(root.name for root in roots)}")
