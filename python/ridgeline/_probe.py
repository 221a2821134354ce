"""What a graph does besides computing values, which an engine that stands for it must do too."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ridgeline._open_sizes import OpenSizes, example_of


class Place(NamedTuple):
    """Where a result lies, if that is not row-major memory of its own. Sizes are in elements."""

    #: The argument that it is a view of.
    argument: int | None
    storage: int
    storage_size: int
    strides: tuple[int, ...]
    offset: int


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


class CountingWrites(torch.fx.Interpreter):
    """Runs a graph so that a write through `.data` counts as a new version of the tensor."""

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is torch._C._autograd._get_data_attr:
            return args[0].detach()
        return super().call_function(target, args, kwargs)


class Probe:
    """Runs the graph once, on copies. `obstacle` says why no engine can stand for it, if none can."""

    def __init__(self, graph: torch.fx.GraphModule, arguments: Sequence[Any]) -> None:
        self.obstacle: str | None = None
        with torch.inference_mode(False), torch.no_grad():
            copies = {i: x.clone() for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
            versions = [copy._version for copy in copies.values()]
            gpus = list({x.device for x in copies.values() if x.is_cuda})
            with torch.random.fork_rng(gpus):
                before = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
                runner = CountingWrites(graph)
                runner.extra_traceback = False
                results = runner.run(*(copies.get(i, x) for i, x in enumerate(arguments)))
                after = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
        self.others = {i: y for i, y in enumerate(results) if not isinstance(y, torch.Tensor)}
        self.places = self.find_places([y for y in results if isinstance(y, torch.Tensor)], arguments, copies)
        examples = map(example_of, graph.graph.output_node().args[0])
        #: For each tensor among the results, whether PyTorch would track its gradient.
        self.learns = [
            getattr(example, "requires_grad", True)
            for example, y in zip(examples, results, strict=True)
            if isinstance(y, torch.Tensor)
        ]
        # Batch norm changes its statistics without counting a version.
        vectors = [(x, arguments[i]) for i, x in copies.items() if x.dim() == 1]
        if versions != [copy._version for copy in copies.values()] or not all(
            torch.allclose(*pair, rtol=0, atol=0, equal_nan=True) for pair in vectors
        ):
            self.obstacle = "changes its inputs or buffers"
        if not all(map(torch.equal, before, after)):
            self.obstacle = "draws random numbers"
        if any(node.target in ("item", "tolist") for node in graph.graph.nodes):
            self.obstacle = "reads a tensor's values into Python"

    def find_places(
        self, tensors: Sequence[torch.Tensor], arguments: Sequence[Any], copies: dict[int, torch.Tensor]
    ) -> list[Place | None]:
        owners = {storage_of(copy): i for i, copy in copies.items()}
        types = {storage_of(x): x.dtype for x in [*tensors, *copies.values()]}
        sharers = Counter(map(storage_of, tensors))
        places: list[Place | None] = []
        for y in tensors:
            storage = storage_of(y)
            owner = owners.get(storage)
            if y.numel() == 0 or (owner is None and sharers[storage] == 1 and y.is_contiguous()):
                places.append(None)
                continue
            if y.dtype != types[storage] or (
                owner is not None and copies[owner].stride() != arguments[owner].stride()
            ):
                self.obstacle = "gives a view that cannot be made again"
            size = y.untyped_storage().nbytes() // y.element_size()
            places.append(Place(owner, storage, size, y.stride(), y.storage_offset()))
        return places

    def for_sizes(
        self, sizes: OpenSizes, arguments: Sequence[Any]
    ) -> tuple[list[Place | None], dict[int, Any]]:
        """The places and the other results of a call whose open sizes may not be those that were run."""
        if not any(self.places) and not self.others:
            return self.places, self.others
        value_of = sizes.evaluator(arguments)
        places = [
            place
            and place._replace(
                storage_size=value_of(size), strides=tuple(map(value_of, strides)), offset=value_of(offset)
            )
            for place, (size, strides, offset) in zip(self.places, sizes.layouts, strict=True)
        ]
        return places, {
            i: value_of(sizes.others[i]) if i in sizes.others else y for i, y in self.others.items()
        }

    def results_from(
        self, outputs: Sequence[torch.Tensor], arguments: Sequence[Any], sizes: OpenSizes | None
    ) -> list[Any]:
        """An engine's outputs, with the strides and the shared memory that the graph's own results have."""
        places, others = self.for_sizes(sizes, arguments) if sizes else (self.places, self.others)
        storages: dict[int, torch.Tensor] = {}
        results = []
        for y, place in zip(outputs, places, strict=True):
            if place is None:
                results.append(y)
            elif place.argument is not None:
                x = arguments[place.argument]
                results.append(x.as_strided(y.shape, place.strides, x.storage_offset() + place.offset))
            else:
                if place.storage not in storages:
                    storages[place.storage] = y.new_empty(place.storage_size)
                view = storages[place.storage].as_strided(y.shape, place.strides, place.offset)
                once = tuple(slice(None if stride else 1) for stride in place.strides)
                view[once] = y[once]
                results.append(view)
        for i, value in others.items():
            results.insert(i, value)
        return results
