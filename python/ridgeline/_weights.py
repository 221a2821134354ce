"""Tells when a graph's weights have changed."""

import weakref
from collections.abc import Callable, Hashable, Sequence

import torch

from ridgeline._core import Watch
from ridgeline._native import load_nvidia_libraries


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


class WeightSet:
    """One module's tensors. It calls `ended` when one of them is deleted."""

    def __init__(self, weights: Sequence[torch.Tensor], ended: Callable[[object], object]) -> None:
        self.references = [weakref.ref(w, ended) for w in weights]
        self.addresses: tuple[int, ...] | None = None
        self.contents = Contents([])
        #: The state that it had in the call before.
        self.previous: Hashable = None


class Weights:
    """`frozen` weights are not read. Only the changes that PyTorch counts are noticed then."""

    def __init__(self, frozen: bool) -> None:
        self.frozen = frozen
        #: Modules of one class share a graph, each with weights of its own.
        self.sets: dict[tuple[int, ...], WeightSet] = {}
        self.most_sets = 0
        #: In how many calls on end a module's weights were not those of its call before.
        self.changes = 0

    def state_of(self, weights: Sequence[torch.Tensor]) -> Hashable | None:
        """Equal only while they are the same. None if that cannot be known now."""
        key = tuple(map(id, weights))
        if key not in self.sets:
            self.sets[key] = WeightSet(weights, lambda _: self.sets.pop(key, None))
        own = self.sets[key]
        if (state := self.read(own, weights)) is not None:
            is_another_module = len(self.sets) > self.most_sets
            self.changes = 0 if is_another_module or state == own.previous else self.changes + 1
            self.most_sets, own.previous = max(self.most_sets, len(self.sets)), state
        return state

    def read(self, own: WeightSet, weights: Sequence[torch.Tensor]) -> Hashable | None:
        addresses = tuple(w.data_ptr() for w in weights)
        if self.frozen:
            return addresses, tuple(0 if w.is_inference() else w._version for w in weights)
        # A captured call would be replayed with no look at the weights.
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return None
        if own.addresses != addresses:
            own.contents, own.addresses = Contents(weights), addresses
        return own.contents.state()
