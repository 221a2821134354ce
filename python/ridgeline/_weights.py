"""Tells when a graph's weights have changed."""

from collections.abc import Hashable, Sequence

import torch

from ridgeline._core import Watch
from ridgeline._native import load_nvidia_libraries

# Modules of one class share a graph, each with weights of its own.
MOST_SETS = 16


def range_of(tensor: torch.Tensor) -> tuple[int, int]:
    """The address and the bytes from its first element to its last."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), (reach + 1) * tensor.element_size() if tensor.numel() else 0


def is_readable(tensor: torch.Tensor) -> bool:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return plain and tensor.layout == torch.strided and tensor.device.type in ("cpu", "cuda")


class Contents:
    """Hashes weights where they lie. PyTorch's own count of changes misses fused optimisers, a batch norm's
    statistics, and writes through `.data`, NumPy or another library."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        # While these live, no other tensor can take their addresses.
        self.weights = [w.detach() for w in weights]
        devices = list(dict.fromkeys(w.device for w in weights))
        if any(device.type == "cuda" for device in devices):
            load_nvidia_libraries()
        self.watches = [
            (device, Watch(str(device), [range_of(w) for w in weights if w.device == device]))
            for device in devices
        ]

    def state(self) -> Hashable:
        return tuple(
            watch.hash(torch._C._cuda_getCurrentRawStream(device.index) if device.type == "cuda" else 0)
            for device, watch in self.watches
        )


class Weights:
    """`frozen` weights are not read. Only the changes that PyTorch counts are noticed then."""

    def __init__(self, frozen: bool) -> None:
        self.frozen = frozen
        self.contents: dict[tuple[int, ...], Contents] = {}

    def state_of(self, weights: Sequence[torch.Tensor]) -> Hashable | None:
        """Equal only while they are the same. None if that cannot be known now."""
        addresses = tuple(w.data_ptr() for w in weights)
        if self.frozen:
            return addresses, tuple(0 if w.is_inference() else w._version for w in weights)
        # A captured call would be replayed with no look at the weights.
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return None
        contents = self.contents.pop(addresses, None) or Contents(weights)
        self.contents[addresses] = contents
        if len(self.contents) > MOST_SETS:
            del self.contents[next(iter(self.contents))]
        return contents.state()
