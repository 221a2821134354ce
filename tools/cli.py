"""The command line of ./dev."""

import argparse
import ctypes
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tools import build, deps, package, testing
from tools.bundle import bundle
from tools.lint import lint
from tools.shell import BUILD, ROOT, DevError, say

BUNDLE_HELP = """\
Builds, then makes a stripped folder (bin/, lib/, include/) that runs from anywhere,
and that CMake's find_package(ridgeline) takes. The host supplies glibc and NVIDIA's
libraries. Remaking it copies only what has changed.

To bundle an existing build as it is, installing and compiling nothing:

    ./dev bundle --build build --toolchain PREFIX --without-cpu --tests --out DIR
"""

# The commands that run a script of bench/, and the pins that each needs.
SCRIPTS = {
    "bench": ("run.py", "bench"),
    "frontier": ("frontier.py", "bench"),
    "new-inputs": ("new_inputs.py", "bench"),
    "heuristic": ("heuristic.py", "bench"),
    "tuner": ("tuner.py", "bench"),
    "models": ("models.py", "bench"),
    "conformance": ("conformance.py", "python"),
    "scaling": ("scaling.py", "python"),
    "routes": ("routes.py", "bench"),
    "busy": ("busy.py", "bench"),
}


def has_nvidia_driver() -> bool:
    """Asks the loader. A search by name would also find the stub that a CUDA toolkit has for linking."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev", description="Each command installs what it needs into .deps/ on first use."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, details: str | None = None) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=summary,
            description=details or summary,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        cores = len(os.sched_getaffinity(0))
        command.add_argument("-j", "--jobs", type=int, default=cores, metavar="N", help="compilers at once")
        command.add_argument("--without-cuda", action="store_true", help="do not build the CUDA back end")
        return command

    command = add("demo", "tune a pretrained sentence encoder and search with it")
    command.add_argument("--device", help="cpu or cuda[:N] (default: the GPU if there is one)")
    command.add_argument("--budget", default="20", metavar="SECONDS", help="time to tune for (default: 20)")

    add("test", "build, then run the C++ tests and the end-to-end tests")

    details = "Builds, installs PyTorch, and runs pytest on tests/install with all other arguments."
    add("test-install", "test pip's and CMake's installs, the examples and PyTorch's back end", details)

    details = "Builds build/sanitized, without CUDA, and runs pytest on it with all other arguments."
    add("sanitize", "run end-to-end tests and the fuzzers under ASan and UBSan", details)

    command = add("build", "build build/bin/ridgeline and the test programs")
    command.add_argument("targets", nargs="*", metavar="TARGET", help="build only these CMake targets")

    command = add("lint", "run clang-format, clang-tidy, ruff and mypy")
    command.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="check only these")
    command.add_argument("--fix", action="store_true", help="format in place, and leave out clang-tidy")

    command = add("bundle", "make a stripped, relocatable folder", BUNDLE_HELP)
    command.add_argument("--without-cpu", action="store_true", help="leave out the CPU back end and oneDNN")
    command.add_argument("--tests", action="store_true", help="add the bundled back ends' test programs")
    command.add_argument("--out", type=Path, default=BUILD / "bundle", metavar="DIR", help="(build/bundle)")
    command.add_argument("--build", type=Path, metavar="DIR", help="bundle this build folder as it is")
    command.add_argument("--toolchain", type=Path, metavar="PREFIX", help="what --build was compiled with")

    command = add("wheel", "make a wheel for the Python that runs ./dev")
    command.add_argument("--without-cpu", action="store_true", help="leave out the CPU back end and oneDNN")
    command.add_argument("--out", type=Path, default=BUILD / "dist", metavar="DIR", help="(build/dist)")

    details = "Builds, installs PyTorch, and runs bench/run.py with all other arguments. See its --help."
    add("bench", "time the suites beside the peers", details)
    add("frontier", "tune pretrained models at several tolerances", details.replace("run.py", "frontier.py"))
    add("new-inputs", "check tolerances on unseen inputs", details.replace("run.py", "new_inputs.py"))
    add("heuristic", "set the heuristic against exhaustive timing", details.replace("run.py", "heuristic.py"))
    add("tuner", "measure what tuning adds, and how soon", details.replace("run.py", "tuner.py"))
    add("routes", "measure 16 routes, and pick among them", details.replace("run.py", "routes.py"))
    add("busy", "time a call on a busy machine", details.replace("run.py", "busy.py"))
    add(
        "tables",
        "refresh the docs' tables",
        "Runs bench/publish.py with all other arguments. See its --help.",
    )
    add("models", "build, check and tune real models", details.replace("run.py", "models.py"))
    details = "Builds, and runs bench/conformance.py with all other arguments. See its --help."
    add("conformance", "run ONNX's own node tests", details)
    add("scaling", "time ten times the nodes and samples", details.replace("conformance.py", "scaling.py"))
    return parser


def dispatch(args: argparse.Namespace, others: list[str]) -> int:
    options = build.Options(args.jobs, cuda=not args.without_cuda)
    match args.command:
        case "build":
            build.build(options, args.targets)
            if not args.targets:
                say(f"built {build.EXECUTABLE}")
            say(build.describe_back_ends())
        case "test":
            testing.test(options)
        case "test-install":
            testing.test_install(options, others)
        case "wheel":
            say(f"built {package.wheel(options, args.out.resolve(), cpu=not args.without_cpu)}")
        case "sanitize":
            testing.sanitize(args.jobs, others)
        case "lint":
            lint(args.paths, args.fix, options)
        case "bundle":
            if args.build:
                folder, toolchain = args.build.resolve(), (args.toolchain or deps.toolchain()).resolve()
            else:
                folder, toolchain = BUILD, build.build(replace(options, tests=args.tests))
            bundle(folder, toolchain, args.out.resolve(), cpu=not args.without_cpu, tests=args.tests)
        case "demo":
            options = replace(options, tests=False)
            build.configure(options)
            say(build.describe_back_ends())
            # Only what it can use here. Without NVIDIA's driver, that leaves out the CUDA back end.
            usable = [name for name in build.back_ends() if name != "cuda" or has_nvidia_driver()]
            build.build(options, ["ridgeline", *(f"ridgeline_{name}" for name in usable)])
            flags = ["--budget", args.budget, *(["--device", args.device] if args.device else [])]
            return subprocess.call([deps.python(), "-m", "tools.demo", *flags], cwd=ROOT)
        case "tables":
            return subprocess.call([sys.executable, ROOT / "bench/publish.py", *others])
        case _:
            package.lay_out(build.build(replace(options, tests=False)))
            script, packages = SCRIPTS[args.command]
            env = {**os.environ, "PYTHONPATH": str(BUILD / "package")}
            return subprocess.call([deps.python(packages), ROOT / "bench" / script, *others], env=env)
    return 0


def main() -> int:
    parser = make_parser()
    args, others = parser.parse_known_args()
    if others and args.command not in ("sanitize", "test-install", "tables", *SCRIPTS):
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if args.command == "bundle" and args.toolchain and not args.build:
        parser.error("--toolchain needs --build")
    try:
        return dispatch(args, others)
    except (DevError, OSError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
