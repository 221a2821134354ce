"""The back end for `torch.compile(model, backend="ridgeline", options={"tolerance": 0.01})`.

The options are those of `ridgeline.tune`, and `samples`: how many calls PyTorch answers itself, while their
inputs are gathered to tune on. An engine is tuned for each set of shapes and weights that a graph meets.
Every call hashes the weights to learn of any change, unless the option `frozen` declares that there is none.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ridgeline._compile import build, tune
from ridgeline._core import InputError
from ridgeline._engine import Engine
from ridgeline._jobs import device_facts
from ridgeline._probe import Probe
from ridgeline._weights import Weights, is_readable

# With fewer samples than this, 8 bits are not worth a share of the budget.
LEAST_SAMPLES_FOR_8_BITS = 4
MOST_VARIANTS = 16


def is_weight(node: torch.fx.Node, value: Any) -> bool:
    """Dynamo passes a module's parameters and buffers as inputs."""
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") is not None
    return isinstance(value, torch.nn.Parameter) or (isinstance(value, torch.Tensor) and is_static)


class Specialised(torch.nn.Module):
    """A graph with its weights and numbers fixed. It takes the tensors at `places`."""

    def __init__(self, graph: torch.fx.GraphModule, arguments: Sequence[Any], places: Sequence[int]) -> None:
        super().__init__()
        self.graph, self.places, self.count = graph, places, len(arguments)
        for i, value in enumerate(arguments):
            if i not in places and isinstance(value, torch.Tensor):
                self.register_buffer(f"fixed_{i}", value.detach())
            elif i not in places:
                setattr(self, f"fixed_{i}", value)
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> Any:
        given = dict(zip(self.places, inputs, strict=True))
        return self.graph(
            *(given[i] if i in given else getattr(self, f"fixed_{i}") for i in range(self.count))
        )


class NoGradient(torch.autograd.Function):
    """Makes a backward pass fail, where it would otherwise leave out the engine's share in silence."""

    @staticmethod
    def forward(_context: Any, run: Callable[[], Sequence[torch.Tensor]], *_tensors: torch.Tensor) -> Any:
        return tuple(run())

    @staticmethod
    def backward(_context: Any, *_gradients: torch.Tensor) -> None:
        raise RuntimeError("Ridgeline's engines are for inference, and have no backward pass")


def is_telling(inputs: Sequence[torch.Tensor]) -> bool:
    """Whether a loss on these says anything about others. Zeros lose nothing in any precision."""
    largest = max(x.numel() for x in inputs)
    varies = largest > 0 and any(x.numel() == largest and x.ne(x.flatten()[0]).any() for x in inputs)
    return varies and not any(x.isnan().any() for x in inputs)


class Variant:
    """A graph for one set of shapes, numbers and weights."""

    def __init__(self, owner: "CompiledGraph", arguments: Sequence[Any]) -> None:
        self.owner = owner
        # While these live, no other tensor can take their addresses.
        self.weights = [arguments[i].detach() for i in owner.weights]
        self.samples: list[tuple[torch.Tensor, ...]] = []
        self.engine: Engine | None = None
        self.probe = Probe(owner.graph, arguments)
        self.eager = not owner.inputs or not self.probe.places
        if self.probe.obstacle:
            self.give_up(self.probe.obstacle)

    def give_up(self, reason: str) -> None:
        self.eager = True
        warnings.warn(f"Ridgeline leaves a graph to PyTorch, since it {reason}", stacklevel=2)

    def tune(self, arguments: Sequence[Any]) -> None:
        options = dict(self.owner.options)
        if len(self.samples) < LEAST_SAMPLES_FOR_8_BITS and not options.keys() & {"precision", "routes"}:
            device = device_facts(options.get("device") or self.samples[0][0].device)
            options["precision"] = device and [p for p in device["precisions"] if not p.endswith("8")]
        module, samples, self.samples = (
            Specialised(self.owner.graph, arguments, self.owner.inputs),
            self.samples,
            [],
        )
        try:
            self.engine = tune(module, data=samples, **options)
        except InputError:
            # The options are at fault only if the graph can be built without them.
            try:
                build(module, data=samples, quiet=True)
            except InputError as error:
                return self.give_up(f"cannot be built: {error}")
            raise

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        inputs = [arguments[i] for i in self.owner.inputs]
        if self.engine is None and not self.eager and is_telling(inputs):
            with torch.inference_mode(False):
                self.samples.append(tuple(x.detach().clone() for x in inputs))
                if len(self.samples) >= self.owner.sample_count:
                    self.tune(arguments)
        if (engine := self.engine) is None:
            return list(self.owner.graph(*arguments))

        def run() -> Sequence[torch.Tensor]:
            outputs = engine(*inputs)
            return outputs if isinstance(outputs, tuple) else (outputs,)

        learning = torch.is_grad_enabled() and [x for x in arguments if getattr(x, "requires_grad", False)]
        return self.probe.results_from(NoGradient.apply(run, *learning) if learning else run(), arguments)


class CompiledGraph:
    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]) -> None:
        self.graph, self.options = graph, options
        self.sample_count = int(options.pop("samples", 1))
        self.watched = Weights(bool(options.pop("frozen", False)))
        nodes = graph.graph.find_nodes(op="placeholder")
        self.weights = [i for i, value in enumerate(examples) if is_weight(nodes[i], value)]
        self.numbers = [i for i, value in enumerate(examples) if not isinstance(value, torch.Tensor)]
        self.inputs = sorted(set(range(len(examples))) - {*self.weights, *self.numbers})
        self.own_weights = [*graph.parameters(), *graph.buffers()]
        self.variants: dict[tuple[Any, ...], Variant] = {}

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        state = self.watched.state_of([*(arguments[i] for i in self.weights), *self.own_weights])
        if state is None:
            return list(self.graph(*arguments))
        key = (
            *((arguments[i].shape, arguments[i].stride()) for i in self.inputs),
            *(arguments[i] for i in self.numbers),
            state,
        )
        variant = self.variants[key] = (
            self.variants.pop(key) if key in self.variants else Variant(self, arguments)
        )
        if len(self.variants) > MOST_VARIANTS:
            del self.variants[next(iter(self.variants))]
        return variant(arguments)


def compile_graph(
    graph: torch.fx.GraphModule, examples: Sequence[Any], options: dict[str, Any] | None = None
) -> Callable[..., Sequence[Any]]:
    if not options or "tolerance" not in options:
        raise InputError('give the loss that you accept, as in options={"tolerance": 0.01}')
    compiled = CompiledGraph(graph, examples, dict(options))
    if all(map(is_readable, [*(examples[i] for i in compiled.weights), *compiled.own_weights])):
        return compiled
    warnings.warn(
        "Ridgeline leaves a graph to PyTorch, since it cannot read all of its weights", stacklevel=2
    )
    return lambda *arguments: graph(*arguments)
