"""The back end for `torch.compile(model, backend="ridgeline", options={"tolerance": 0.01})`.

The options are those of `ridgeline.tune`, and `samples`: how many calls PyTorch answers itself, while their
inputs are gathered to tune on. An engine is tuned for each set of shapes and weights that a graph meets.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ridgeline._command import command
from ridgeline._compile import tune
from ridgeline._core import InputError
from ridgeline._engine import Engine

# Fewer samples than this cannot show that scales fitted to them hold on others.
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


def probe(graph: torch.fx.GraphModule, arguments: Sequence[Any]) -> tuple[Sequence[Any], str | None]:
    """The graph's results on copies of the arguments, and why no engine can stand for it, if none can."""
    with torch.inference_mode(False), torch.no_grad():
        copies = [x.clone() if isinstance(x, torch.Tensor) else x for x in arguments]
        pairs = [(x, copy) for x, copy in zip(arguments, copies, strict=True) if isinstance(x, torch.Tensor)]
        gpus = list({x.device for x, _ in pairs if x.is_cuda})
        with torch.random.fork_rng(gpus):
            before = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
            results = graph(*copies)
            after = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
    if not all(map(torch.equal, before, after)):
        return results, "draws random numbers"
    if any(copy._version > 0 or (x.dim() == 1 and not copy.equal(x)) for x, copy in pairs):
        return results, "changes its inputs or buffers"
    if any(node.target in ("item", "tolist") for node in graph.graph.nodes):
        return results, "reads a tensor's values into Python"
    return results, None


class Variant:
    """A graph for one set of shapes, numbers and weights."""

    def __init__(self, owner: "CompiledGraph", arguments: Sequence[Any]) -> None:
        self.owner = owner
        # While these live, no other tensor can take their addresses.
        self.weights = [arguments[i].detach() for i in owner.weights]
        self.samples: list[tuple[torch.Tensor, ...]] = []
        self.engine: Engine | None = None
        results, obstacle = probe(owner.graph, arguments)
        self.results = [torch.Tensor if isinstance(y, torch.Tensor) else y for y in results]
        self.eager = bool(obstacle) or not owner.inputs or torch.Tensor not in self.results
        if obstacle:
            warnings.warn(f"Ridgeline leaves a graph to PyTorch, since it {obstacle}", stacklevel=2)

    def tune(self, arguments: Sequence[Any]) -> Engine:
        options = dict(self.owner.options)
        if len(self.samples) < LEAST_SAMPLES_FOR_8_BITS and not options.keys() & {"precision", "routes"}:
            kind = str(options.get("device") or self.samples[0][0].device).partition(":")[0]
            devices = [device for device in command("doctor")["devices"] if device["kind"] == kind]
            options["precision"] = (
                [p for p in devices[0]["precisions"] if not p.endswith("8")] if devices else None
            )
        return tune(Specialised(self.owner.graph, arguments, self.owner.inputs), data=self.samples, **options)

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        inputs = [arguments[i] for i in self.owner.inputs]
        if self.engine is None and not self.eager:
            self.samples.append(tuple(x.detach().clone() for x in inputs))
            if len(self.samples) >= self.owner.sample_count:
                self.engine, self.samples = self.tune(arguments), []
        if (engine := self.engine) is None:
            return list(self.owner.graph(*arguments))

        def run() -> Sequence[torch.Tensor]:
            outputs = engine(*inputs)
            return outputs if isinstance(outputs, tuple) else (outputs,)

        learning = torch.is_grad_enabled() and [x for x in arguments if getattr(x, "requires_grad", False)]
        tensors = iter(NoGradient.apply(run, *learning) if learning else run())
        return [next(tensors) if y is torch.Tensor else y for y in self.results]


class CompiledGraph:
    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]) -> None:
        self.graph, self.options = graph, options
        self.sample_count = int(options.pop("samples", 1))
        nodes = graph.graph.find_nodes(op="placeholder")
        self.weights = [i for i, value in enumerate(examples) if is_weight(nodes[i], value)]
        self.numbers = [i for i, value in enumerate(examples) if not isinstance(value, torch.Tensor)]
        self.inputs = sorted(set(range(len(examples))) - {*self.weights, *self.numbers})
        self.variants: dict[tuple[Any, ...], Variant] = {}

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        weights = [arguments[i] for i in self.weights]
        key = (
            *(arguments[i].shape for i in self.inputs),
            *(arguments[i] for i in self.numbers),
            *(w.data_ptr() for w in weights),
            *(0 if w.is_inference() else w._version for w in weights),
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
    return CompiledGraph(graph, examples, dict(options))
