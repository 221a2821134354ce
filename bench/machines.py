"""What a figure was measured on."""

import os
import re
import subprocess
from pathlib import Path


def output_of(*command: str) -> str:
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip()


def machine(device: str, threads: int | None = None) -> str:
    """The kind of card or processor. Times from two of one kind are compared."""
    if device == "cuda":
        return output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()[0]
    facts = Path("/proc/cpuinfo").read_text()
    name, vectors = re.findall(r"model name\s*: (.*)", facts)[0], "AVX-512" if "avx512f" in facts else "AVX2"
    return f"{threads or len(os.sched_getaffinity(0))} cores of {name} with {vectors}"


def commit() -> str:
    """The last that changed the product's source, with a mark if that has been edited since."""
    changed = output_of("git", "status", "--porcelain", "--", "../src", "../python")
    return output_of("git", "log", "-1", "--format=%h", "--", "../src", "../python") + (
        "+" if changed else ""
    )
