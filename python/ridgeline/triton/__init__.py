"""Serves an engine from Triton Inference Server, on its Python back end."""

from ridgeline.triton._model import TritonPythonModel
from ridgeline.triton._repository import write_model

__all__ = ["TritonPythonModel", "write_model"]
