"""Runs the tests."""

from collections.abc import Sequence
from pathlib import Path

from tools import deps, package
from tools.build import Options, build, describe_back_ends
from tools.shell import BUILD, require_all, say, succeeds

SANITIZED_TESTS = ("operators", "flexible", "random", "data", "cases", "stored_files")


def test(options: Options) -> None:
    toolchain = build(options)
    say(describe_back_ends())
    package.lay_out(toolchain)
    # Verbose and brief together show each program's failures, skips and totals, and nothing else.
    ctest: list[str | Path] = [toolchain / "bin/ctest", "--test-dir", BUILD, "--verbose", "--no-tests=error"]
    require_all(
        {
            "ctest": succeeds([*ctest, "--timeout", "1200"], {"GTEST_BRIEF": "1"}),
            "pytest": succeeds([deps.python(), "-m", "pytest"]),
        }
    )


def test_install(options: Options, pytest_arguments: Sequence[str]) -> None:
    """Runs the tests that install Ridgeline, or that need PyTorch."""
    package.lay_out(build(options))
    command: list[str | Path] = [deps.python("bench"), "-m", "pytest", "tests/install", *pytest_arguments]
    require_all({"pytest": succeeds(command)})


def sanitize(jobs: int, pytest_arguments: Sequence[str]) -> None:
    """Runs end-to-end tests and the fuzzers on a build with ASan, UBSan and libstdc++'s assertions."""
    options = Options(jobs, cuda=False, tests=False, sanitized=True)
    build(options)
    chosen = pytest_arguments or ["tests/fuzz", *(f"tests/cli/test_{name}.py" for name in SANITIZED_TESTS)]
    command: list[str | Path] = [
        deps.python(),
        "-m",
        "pytest",
        *chosen,
        f"--ridgeline={options.folder / 'bin/ridgeline'}",
    ]
    # Protobuf's headers and its library would disagree on a container's bounds.
    asan = "detect_container_overflow=0:detect_leaks=0:allocator_may_return_null=1"
    require_all({"pytest": succeeds(command, {"ASAN_OPTIONS": asan, "UBSAN_OPTIONS": "print_stacktrace=1"})})
