"""Where our programs and NVIDIA's libraries are."""

import ctypes
import functools
import os
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent / "native/bin"

# Below a folder of packages, as NVIDIA's wheels install them.
NVIDIA_LIBRARIES = (
    "nvidia/cu13/lib/libcudart.so.13",
    "nvidia/cu13/lib/libcublasLt.so.13",
    # NVRTC opens this by name, and so finds it only if it is loaded or on the path.
    "nvidia/cu13/lib/libnvrtc-builtins.so.13.*",
    "nvidia/cu13/lib/libnvrtc.so.13",
    "nvidia/cudnn/lib/libcudnn.so.9",
)


def nvidia_libraries() -> list[Path]:
    found = ([path for folder in sys.path for path in Path(folder).glob(name)] for name in NVIDIA_LIBRARIES)
    return [paths[0].absolute() for paths in found if paths]


def worker_environment() -> dict[str, str]:
    """What our programs need beside our own variables, to find NVIDIA's wheels and this interpreter."""
    folders = [
        *dict.fromkeys(str(path.parent) for path in nvidia_libraries()),
        os.environ.get("LD_LIBRARY_PATH"),
    ]
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)),
        "RIDGELINE_PYTHON": sys.executable,
    }


@functools.cache
def load_nvidia_libraries() -> None:
    """The CUDA back end then finds them loaded."""
    for path in nvidia_libraries():
        ctypes.CDLL(str(path))
