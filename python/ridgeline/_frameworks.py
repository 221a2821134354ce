"""How each library's tensors pass to an engine and back, by DLPack."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ridgeline._core import Context, Form, InputError

Tensors = Sequence[Any]
# Takes a context, the engine's GPU or -1, inputs, outputs and a stream.
Runner = Callable[[Context, int, Tensors, Tensors | None, int | None], list[Any]]

# DLPack's name for CUDA's default stream, which CUDA calls 0.
DEFAULT_STREAM = 1
CUDA_DEVICE = 2


def run_numpy(
    context: Context, _gpu: int, inputs: Tensors, out: Tensors | None, stream: int | None
) -> list[Any]:
    return context.run(inputs, out, stream or 0, Form.numpy)


def torch_runner(torch: Any) -> Runner:
    """PyTorch's public functions for these take several microseconds each."""
    to_capsule, from_capsule, tensor = torch._C._to_dlpack, torch._C._from_dlpack, torch.Tensor
    form = Form.capsule

    def run(
        context: Context, gpu: int, inputs: Tensors, out: Tensors | None, stream: int | None
    ) -> list[Any]:
        if stream is None:
            stream = torch._C._cuda_getCurrentRawStream(gpu) if gpu >= 0 and inputs[0].is_cuda else 0
        try:
            given = [to_capsule(x.contiguous()) if isinstance(x, tensor) else x for x in inputs]
        except (BufferError, RuntimeError):
            given = list(inputs)  # the context names the one that cannot pass
        return [from_capsule(y) for y in context.run(given, out, stream, form)]

    return run


def run_other(
    context: Context, _gpu: int, inputs: Tensors, out: Tensors | None, stream: int | None
) -> list[Any]:
    library = sys.modules.get(type(inputs[0]).__module__.partition(".")[0])
    if hasattr(inputs[0], "__array_namespace__"):
        library = inputs[0].__array_namespace__()
    on_gpu = [hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] == CUDA_DEVICE for x in inputs]
    if stream is None and any(on_gpu) and library is not None and library.__name__ == "cupy":
        stream = library.cuda.get_current_stream().ptr
    # Each producer makes the stream wait for its own work.
    given = [
        x.__dlpack__(stream=stream or DEFAULT_STREAM) if there else x
        for x, there in zip(inputs, on_gpu, strict=True)
    ]
    results = context.run(given, out, stream or 0, Form.exporter)
    return [getattr(library, "from_dlpack", lambda y: y)(y) for y in results]


def choose_runner(kind: type) -> Runner:
    """The outputs are tensors of the first input's library."""
    torch = sys.modules.get("torch")
    if torch is not None and issubclass(kind, torch.Tensor):
        return torch_runner(torch)
    return run_other if hasattr(kind, "__dlpack__") and not issubclass(kind, np.ndarray) else run_numpy


runner_for: Callable[[type], Runner] = functools.cache(choose_runner)


def stream_handle(stream: Any) -> int:
    """From a number, or from a stream of PyTorch's or CuPy's."""
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise InputError(f"{stream!r} is not a CUDA stream")
    return handle
