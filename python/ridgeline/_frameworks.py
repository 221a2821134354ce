"""How each library's tensors pass to an engine and back, by DLPack."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ridgeline._core import Context, Form, InputError
from ridgeline._streams import DEFAULT_STREAM, CuPy, Tensors, Torch, is_on_gpu, passed

# Takes a context, the engine's GPU or -1, inputs, outputs and a stream.
Runner = Callable[[Context, int, Tensors, Tensors | None, int | None], list[Any]]

# What a consumer gives as its stream if it needs no ordering.
NO_STREAM = -1


class Pending:
    """An output that a GPU may still be computing. Its consumer's stream is made to wait for it."""

    def __init__(self, context: Context, exporter: Any) -> None:
        self._context, self._exporter = context, exporter

    def __dlpack_device__(self) -> Any:
        return self._exporter.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if stream != NO_STREAM:
            self._context.precede(DEFAULT_STREAM if stream is None else stream)
        return self._exporter.__dlpack__(**options)


def run_numpy(
    context: Context, _gpu: int, inputs: Tensors, out: Tensors | None, stream: int | None
) -> list[Any]:
    return context.run(inputs, out, stream or 0, Form.numpy)


def torch_runner(torch: Any) -> Runner:
    library, from_capsule, form = Torch(torch), torch._C._from_dlpack, Form.capsule

    def run(
        context: Context, gpu: int, inputs: Tensors, out: Tensors | None, stream: int | None
    ) -> list[Any]:
        if gpu >= 0 and inputs[0].is_cuda:
            return library.run(context, gpu, inputs, out, stream)
        given = [library.exported(x, 0) for x in inputs]
        return [from_capsule(y) for y in context.run(given, out, stream or 0, form)]

    return run


def run_other(
    context: Context, gpu: int, inputs: Tensors, out: Tensors | None, stream: int | None
) -> list[Any]:
    library = sys.modules.get(type(inputs[0]).__module__.partition(".")[0])
    if gpu >= 0 and library is not None and library.__name__ == "cupy":
        return CuPy(library).run(context, gpu, inputs, out, stream)
    if hasattr(inputs[0], "__array_namespace__"):
        library = inputs[0].__array_namespace__()
    queued = is_on_gpu(inputs[0])
    given = [passed(x, stream or 0) for x in inputs]
    results = context.run(given, out, stream or 0, Form.exporter, queued)
    adopt = getattr(library, "from_dlpack", lambda y: y)
    return [adopt(Pending(context, y) if queued else y) for y in results]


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
