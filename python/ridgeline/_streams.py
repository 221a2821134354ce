"""Runs an engine in the order of the streams of a library that has its own allocator: PyTorch or CuPy."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ridgeline._core import Context, Form

Tensors = Sequence[Any]

# DLPack's name for CUDA's default stream, which CUDA calls 0.
DEFAULT_STREAM = 1
CUDA_DEVICE = 2

# The names that both libraries have for Ridgeline's types.
TYPE_NAMES = {"bool": "bool", "bf16": "bfloat16"} | {
    f"{letter}{bits}": f"{word}{bits}"
    for letter, word in (("f", "float"), ("i", "int"), ("u", "uint"))
    for bits in (8, 16, 32, 64)
}


def is_on_gpu(tensor: Any) -> bool:
    return hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] == CUDA_DEVICE


def passed(tensor: Any, stream: int) -> Any:
    """The producer of a tensor on a GPU makes `stream` wait for its own work."""
    return tensor.__dlpack__(stream=stream or DEFAULT_STREAM) if is_on_gpu(tensor) else tensor


class Library(abc.ABC):
    """Outputs come from its allocator, so that its rules for memory and streams hold for them."""

    @abc.abstractmethod
    def current_stream(self, gpu: int) -> int: ...

    @abc.abstractmethod
    def diverted(self, gpu: int, stream: int) -> contextlib.AbstractContextManager[bool]:
        """Makes `stream` current, after the work of the one that was. Gives whether it is captured."""

    @abc.abstractmethod
    def exported(self, tensor: Any, stream: int) -> Any:
        """An input as a context takes it, copied on the current stream if it is not contiguous."""

    @abc.abstractmethod
    def allocator(self, gpu: int) -> Callable[[str, list[int]], tuple[Any, int]]: ...

    @abc.abstractmethod
    def copied(self, result: Any) -> Any:
        """An output of the context's own, which is finished, in the library's memory."""

    def run(
        self, context: Context, gpu: int, inputs: Tensors, out: Tensors | None, stream: int | None
    ) -> list[Any]:
        current = self.current_stream(gpu)
        if stream is None or stream == current:
            return self.run_here(context, gpu, inputs, out, current, False)
        with self.diverted(gpu, stream) as captured:
            results = self.run_here(context, gpu, inputs, out, stream, not captured)
        if not captured:
            # The run holds only the copy of a strided input, and `stream` may have yet to make it.
            context.hold(tuple(inputs))
        return results

    def run_here(
        self, context: Context, gpu: int, inputs: Tensors, out: Tensors | None, stream: int, hold: bool
    ) -> list[Any]:
        given = [self.exported(x, stream) for x in inputs]
        if out is not None:
            return context.run(given, out, stream, Form.capsule, hold)
        if (results := context.run_allocating(given, self.allocator(gpu), stream, hold)) is not None:
            return results
        given = [self.exported(x, stream) for x in inputs]  # a capsule passes only once
        return [self.copied(y) for y in context.run(given, None, stream, Form.exporter)]


class Torch(Library):
    """PyTorch's public functions for streams and DLPack take several microseconds each."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.types = {ours: getattr(torch, name, None) for ours, name in TYPE_NAMES.items()}

    def current_stream(self, gpu: int) -> int:
        handle: int = self.torch._C._cuda_getCurrentRawStream(gpu)
        return handle

    @contextlib.contextmanager
    def diverted(self, gpu: int, stream: int) -> Iterator[bool]:
        cuda = self.torch.cuda
        current = cuda.current_stream(gpu)
        side = cuda.ExternalStream(stream, gpu) if stream > DEFAULT_STREAM else cuda.default_stream(gpu)
        side.wait_stream(current)
        with cuda.stream(side):
            captured = cuda.is_current_stream_capturing()
            yield captured
        if captured:  # nothing can be held until a graph has run
            current.wait_stream(side)

    def exported(self, tensor: Any, stream: int) -> Any:
        if not isinstance(tensor, self.torch.Tensor):
            return passed(tensor, stream)
        try:
            return self.torch._C._to_dlpack(tensor.contiguous())
        except (BufferError, RuntimeError):
            return tensor  # the context names it

    def allocator(self, gpu: int) -> Callable[[str, list[int]], tuple[Any, int]]:
        def allocate(kind: str, shape: list[int]) -> tuple[Any, int]:
            tensor = self.torch.empty(shape, dtype=self.types[kind], device=self.torch.device("cuda", gpu))
            return tensor, tensor.data_ptr()

        return allocate

    def copied(self, result: Any) -> Any:
        return self.torch.from_dlpack(result).clone()


class CuPy(Library):
    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy

    def current_stream(self, gpu: int) -> int:
        handle: int = self.cupy.cuda.get_current_stream(gpu).ptr
        return handle

    @contextlib.contextmanager
    def diverted(self, gpu: int, stream: int) -> Iterator[bool]:
        cuda = self.cupy.cuda
        with cuda.Device(gpu):
            current, side = cuda.get_current_stream(), cuda.ExternalStream(stream, gpu)
            side.wait_event(current.record())
            captured = stream > DEFAULT_STREAM and side.is_capturing()
            with side:
                yield captured
            if captured:
                current.wait_event(side.record())

    def exported(self, tensor: Any, stream: int) -> Any:
        if isinstance(tensor, self.cupy.ndarray) and not tensor.flags.c_contiguous:
            tensor = self.cupy.ascontiguousarray(tensor)
        return passed(tensor, stream)

    def allocator(self, gpu: int) -> Callable[[str, list[int]], tuple[Any, int]]:
        def allocate(kind: str, shape: list[int]) -> tuple[Any, int]:
            with self.cupy.cuda.Device(gpu):
                tensor = self.cupy.empty(shape, TYPE_NAMES[kind])
            return tensor, tensor.data.ptr

        return allocate

    def copied(self, result: Any) -> Any:
        return self.cupy.from_dlpack(result).copy()
