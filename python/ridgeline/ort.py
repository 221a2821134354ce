"""Ridgeline as an execution provider of ONNX Runtime."""

from ridgeline._native import PROGRAMS, load_nvidia_libraries


def get_library_path() -> str:
    """The plugin, for `onnxruntime.register_execution_provider_library`."""
    load_nvidia_libraries()
    return str(PROGRAMS.parent / "lib/libridgeline_ort.so")


def get_ep_name() -> str:
    """The provider's name."""
    return "RidgelineExecutionProvider"
