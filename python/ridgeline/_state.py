"""Stepping through a sequence whose state stays on the device."""

import operator
import sys
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ridgeline import _core
from ridgeline._ports import Port, by_position
from ridgeline._streams import CuPy, Tensors, Torch, is_on_gpu, passed


class StateTensor(NamedTuple):
    """An input, the output that follows it, and whether a step writes only its new entries."""

    input: str
    output: str
    in_place: bool


def step(state: _core.State, gpu: int, inputs: Tensors) -> list[Any]:
    """The outputs are tensors of the first input's library."""
    first = inputs[0] if inputs else None
    if isinstance(first, np.ndarray) or not hasattr(first, "__dlpack__"):
        return state.run(inputs, 0, _core.Form.numpy)
    torch = sys.modules.get("torch")
    module = sys.modules.get(type(first).__module__.partition(".")[0])
    library: Torch | CuPy | None = None
    if torch is not None and isinstance(first, torch.Tensor):
        module, library = torch, Torch(torch)
    elif module is not None and module.__name__ == "cupy":
        library = CuPy(module)
    elif hasattr(inputs[0], "__array_namespace__"):
        module = inputs[0].__array_namespace__()
    stream = library.current_stream(gpu) if library and gpu >= 0 and is_on_gpu(first) else 0
    given = [library.exported(x, stream) if library else passed(x, stream) for x in inputs]
    adopt = getattr(module, "from_dlpack", lambda y: y)
    return [adopt(y) for y in state.run(given, stream, _core.Form.exporter)]


class State:
    """What a model carries from step to step, kept on the engine's device. `Engine.state` makes one.

    Every call has finished when it returns. Threads that share a state take turns.
    """

    def __init__(
        self, engine: _core.Engine, ports: tuple[Iterable[Port], ...], capacity: int, pairs: Mapping[str, str]
    ) -> None:
        self._state = _core.State(engine, capacity, list(pairs.items()))
        self._gpu = engine.gpu()
        self._lock = threading.Lock()
        #: The engine's ports, without those that the state supplies and takes.
        self.inputs = tuple(port for port in ports[0] if port.name in self._state.inputs())
        self.outputs = tuple(port for port in ports[1] if port.name in self._state.outputs())
        self.tensors = tuple(StateTensor(*row) for row in self._state.tensors())

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """One step. Takes the inputs in order or by name. Gives the one output, or a tuple of them."""
        given = by_position(inputs, named, self.inputs) if named else inputs
        with self._lock:
            outputs = step(self._state, self._gpu, given)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def reset(self) -> None:
        """Starts a new sequence. Caches are then empty, and other tensors are zeros."""
        with self._lock:
            self._state.reset()

    def reorder(self, indices: Iterable[int], axis: int | None = None) -> None:
        """Item `i` of the batch becomes what item `indices[i]` was. The batch may change its size."""
        with self._lock:
            self._state.reorder([operator.index(i) for i in indices], axis)

    def __getitem__(self, name: str) -> Any:
        """A NumPy copy of the tensor that this input will get."""
        with self._lock:
            return self._state.get(name)

    def __setitem__(self, name: str, tensor: Any) -> None:
        with self._lock:
            self._state.set(name, tensor)

    @property
    def length(self) -> int:
        """Of the longest cache that grows."""
        with self._lock:
            return self._state.length()

    @property
    def copied_bytes(self) -> int:
        """How much state the steps so far have moved or written anew, beyond appending to a cache."""
        with self._lock:
            return self._state.copied_bytes()
