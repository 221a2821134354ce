"""The parts of ./dev that decide what may be reused: installs, clang-tidy's verdicts and bundles."""

import shutil
import subprocess

import pytest

from tools import deps
from tools.build import TRIPLE
from tools.bundle import bundle
from tools.shell import DEPS, DevError
from tools.tidy import Unit, direct_includes, fingerprint

TOOLCHAIN = DEPS / "toolchain"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_an_install_is_repeated_only_after_new_pins_or_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(deps, "ROOT", tmp_path)
    monkeypatch.setattr(deps, "DEPS", tmp_path / ".deps")
    calls = []

    def install(folder, pins):
        folder.mkdir()
        calls.append(pins)
        if pins == ["broken"]:
            raise DevError("no such package")

    def ensure(text):
        write(tmp_path, {"tools/pins/kit.txt": text})
        deps.ensure("kit", install)

    ensure("a==1\n")
    ensure("# a comment\na==1\n")
    ensure("a==2\n")
    with pytest.raises(DevError):
        ensure("broken")
    ensure("a==2\n")
    assert calls == [["a==1"], ["a==2"], ["broken"], ["a==2"]]


def tidy_key(root, changes=None, flags="-O2", settings=("22",)):
    files = {
        ".clang-tidy": "Checks: '*'",
        "src/app/main.cpp": '#include <vector>\n#include "base/a.h"\n',
        "src/base/a.h": '#pragma once\n#include "base/a.h"\n#if X\n#  include "table.def"\n#endif\n',
        "src/base/table.def": "ROW(1)",
        "src/base/unused.h": "",
    }
    write(root, files | (changes or {}))
    (root / "include").mkdir()
    (root / "include/base").symlink_to(root / "src/base")
    direct_includes.cache_clear()
    source = root / "src/app/main.cpp"
    return fingerprint(Unit(source, f"g++ -I{root}/include {flags} -c {source}"), settings, root)


def test_a_clean_verdict_holds_in_another_folder(tmp_path):
    assert tidy_key(tmp_path / "a") == tidy_key(tmp_path / "b", {"src/base/unused.h": "int x;"})


@pytest.mark.parametrize(
    "change",
    [
        {"changes": {"src/app/main.cpp": '#include "base/a.h"\n'}},
        {"changes": {"src/base/table.def": "ROW(2)"}},
        {"changes": {".clang-tidy": "Checks: '-*'"}},
        {"changes": {"src/app/.clang-tidy": "Checks: '-*'"}},
        {"flags": "-O2 -DX"},
        {"settings": ["23"]},
    ],
)
def test_a_clean_verdict_lapses_when_an_input_changes(tmp_path, change):
    assert tidy_key(tmp_path / "a") != tidy_key(tmp_path / "b", **change)


@pytest.fixture
def small_build(tmp_path):
    """A program that needs one library of the toolchain, and a CPU back end that needs another."""
    if not TOOLCHAIN.exists():
        pytest.skip("the toolchain is not installed")
    build = tmp_path / "build"
    main = 'extern "C" int XXH_versionNumber(); int main() { return XXH_versionNumber() > 0 ? 7 : 1; }'
    write(build, {"bin/main.cpp": main, "lib/cpu.cpp": ""})
    compiler = [TOOLCHAIN / f"bin/{TRIPLE}-g++", f"-L{TOOLCHAIN}/lib", "-Wl,--as-needed"]
    subprocess.run([*compiler, "bin/main.cpp", "-lxxhash", "-o", "bin/ridgeline"], cwd=build, check=True)
    cpu = ["-shared", "lib/cpu.cpp", "-Wl,--push-state,--no-as-needed,-lzip,--pop-state"]
    subprocess.run([*compiler, *cpu, "-o", "lib/libridgeline_cpu.so"], cwd=build, check=True)
    return build


def test_a_bundle_runs_after_a_move_and_holds_only_what_it_needs(small_build, tmp_path):
    out = tmp_path / "bundle"
    bundle(small_build, TOOLCHAIN, out, cpu=True, tests=False)
    assert {"libridgeline_cpu.so", "libzip.so.5", "libz.so.1"} < {file.name for file in out.glob("lib/*")}
    bundle(small_build, TOOLCHAIN, out, cpu=False, tests=False)
    assert [file.name for file in out.glob("lib/*")] == ["libxxhash.so.0"]

    shutil.rmtree(small_build)
    program = out.rename(tmp_path / "moved") / "bin/ridgeline"
    assert subprocess.run([program], env={}).returncode == 7
    loaded = subprocess.check_output(["ldd", program], text=True)
    assert f"{program.parent}/../lib/libxxhash.so.0" in loaded


def test_a_bundle_is_not_written_over_other_files(small_build, tmp_path):
    write(tmp_path, {"out/bin/ridgeline": "mine"})
    with pytest.raises(DevError, match="not a bundle"):
        bundle(small_build, TOOLCHAIN, tmp_path / "out", cpu=True, tests=False)
    assert (tmp_path / "out/bin/ridgeline").read_text() == "mine"
