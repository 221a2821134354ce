"""The back end for `torch.compile(model, backend="ridgeline", options={"tolerance": 0.01})`.

The options are those of `ridgeline.tune`, and `samples`: how many calls PyTorch answers itself, while their
inputs are gathered to tune on. A graph has one engine for all the sizes that Dynamo leaves open.
Every call hashes the weights to learn of any change, unless the option `frozen` declares that there is none.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import torch

from ridgeline._cache import graph_engine
from ridgeline._compile import Job, build, is_cached, tune
from ridgeline._core import InputError
from ridgeline._engine import Engine
from ridgeline._export import OpenModule
from ridgeline._guards import Guards
from ridgeline._jobs import NoEligibleRoute, device_facts
from ridgeline._open_sizes import OpenSizes, is_size, unwrap_floats
from ridgeline._probe import Probe
from ridgeline._weights import Weights, is_readable

# With fewer samples than this, 8 bits are not worth a share of the budget.
LEAST_SAMPLES_FOR_8_BITS = 4
# For each module that shares a graph.
MOST_VARIANTS = 16
# An engine holds weights and Python's numbers as constants, so those that keep changing would cost an export
# for each call.
MOST_NUMBER_SETS = 4
MOST_CHANGES = 4

# By weights and options. One search serves all the graphs that Dynamo makes of a module.
routes: dict[Hashable, str] = {}


def warn_of_pytorch(reason: str) -> None:
    warnings.warn(f"Ridgeline leaves a graph to PyTorch, since {reason}", stacklevel=3)


def is_weight(node: torch.fx.Node, value: Any) -> bool:
    """Dynamo passes a module's parameters and buffers as inputs."""
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") is not None
    return isinstance(value, torch.nn.Parameter) or (isinstance(value, torch.Tensor) and is_static)


class Specialised(OpenModule):
    """A graph with its weights and numbers fixed, but for those that are its inputs' open sizes."""

    def __init__(self, owner: "CompiledGraph", arguments: Sequence[Any], sizes: OpenSizes | None) -> None:
        super().__init__()
        self.graph, self.places, self.count = owner.graph, owner.inputs, len(arguments)
        self.open_axes, self.sources = (sizes.axes, sizes.sources) if sizes else ((), {})
        for i, value in enumerate(arguments):
            if i not in self.places and isinstance(value, torch.Tensor):
                self.register_buffer(f"fixed_{i}", value.detach())
            elif i not in self.places:
                setattr(self, f"fixed_{i}", value)
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> Any:
        given: dict[int, Any] = dict(zip(self.places, inputs, strict=True))
        given |= {i: given[place].shape[axis] for i, (place, axis) in self.sources.items()}
        return self.graph(
            *(given[i] if i in given else getattr(self, f"fixed_{i}") for i in range(self.count))
        )


class NoGradient(torch.autograd.Function):
    """Makes a backward pass fail, where it would otherwise leave out the engine's share in silence."""

    @staticmethod
    def forward(_context: Any, give: Callable[[], torch.Tensor], *_tensors: torch.Tensor) -> Any:
        return give()

    @staticmethod
    def backward(_context: Any, *_gradients: torch.Tensor) -> None:
        raise RuntimeError("Ridgeline's engines are for inference, and have no backward pass")


def is_telling(inputs: Sequence[torch.Tensor]) -> bool:
    """Whether a loss on these says anything about others. Zeros lose nothing in any precision."""
    largest = max(x.numel() for x in inputs)
    varies = largest > 0 and any(
        x.numel() == largest and x.ne(x.flatten()[0] if largest > 1 else 0).any() for x in inputs
    )
    return varies and not any(x.isnan().any() for x in inputs)


class Variant:
    """A graph for one set of weights, and one `form`: the numbers, and the shapes unless those are open.
    Of open shapes it takes those that its export's guards allow."""

    def __init__(
        self, owner: "CompiledGraph", arguments: Sequence[Any], form: Hashable, state: Hashable
    ) -> None:
        self.owner, self.sizes, self.form, self.state = owner, owner.sizes, form, state
        # While these live, no other tensor can take their addresses.
        self.weights = [arguments[i].detach() for i in owner.weights]
        self.samples: list[tuple[torch.Tensor, ...]] = []
        self.engine: Engine | None = None
        self.guards: Guards | None = None
        self.probe = Probe(owner.graph, arguments)
        self.eager = not owner.inputs or not self.probe.places
        if self.probe.obstacle:
            self.give_up(self.probe.obstacle)

    def give_up(self, reason: str) -> None:
        self.eager = True
        warn_of_pytorch(f"it {reason}")

    def takes(self, inputs: Sequence[torch.Tensor]) -> bool:
        return self.guards is None or self.guards.hold_for(inputs)

    def tune(self, arguments: Sequence[Any]) -> None:
        options = dict(self.owner.options)
        if len(self.samples) < LEAST_SAMPLES_FOR_8_BITS and not options.keys() & {"precision", "routes"}:
            device = device_facts(options.get("device") or self.samples[0][0].device)
            options["precision"] = device and [p for p in device["precisions"] if not p.endswith("8")]
        module, samples, self.samples = Specialised(self.owner, arguments, self.sizes), self.samples, []
        try:
            engine = self.engine_for(module, samples, options)
        except NoEligibleRoute as error:
            return self.give_up(f"has no engine within the tolerance: {error}")
        except InputError:
            # The options are at fault only if the graph can be built without them.
            try:
                build(module, data=samples, quiet=True)
            except InputError as error:
                return self.fix_sizes(str(error)) if self.sizes else self.give_up(f"cannot be built: {error}")
            raise
        self.engine, self.guards = engine, module.guards

    def fix_sizes(self, reason: str) -> None:
        self.eager, self.owner.sizes = True, None
        warnings.warn(f"Ridgeline needs an engine for each shape of a graph: {reason}", stacklevel=2)

    def engine_for(self, module: Specialised, samples: Sequence[Any], options: dict[str, Any]) -> Engine:
        if not is_cached(options.get("cache", True), None, options):
            return tune(module, data=samples, **options)
        options.pop("cache", None)
        job, kin = Job(module, samples, None, options), (self.state, repr(self.owner.options))
        assert isinstance(job.model, Path)
        engine, route = graph_engine(
            job.model, job.options, self.owner.files.get(self.form), routes.get(kin), job.engine
        )
        assert engine.path is not None
        self.owner.files[self.form] = engine.path
        if self.weights:
            routes[kin] = route
        if engine.path.parent != job.model.parent:
            job.folder.cleanup()
        return engine

    def __call__(self, arguments: Sequence[Any], inputs: Sequence[torch.Tensor]) -> Sequence[Any]:
        if self.engine is None and not self.eager and is_telling(inputs):
            with torch.inference_mode(False):
                self.samples.append(tuple(x.detach().clone() for x in inputs))
                if len(self.samples) >= self.owner.sample_count:
                    self.tune(arguments)
            if not self.takes(inputs):
                return list(self.owner.graph(*arguments))
        if self.engine is None:
            return list(self.owner.graph(*arguments))
        try:
            given = self.engine(*inputs)
        except InputError as error:
            if not self.sizes or "in an earlier run" in str(error):
                raise
            # If the call is at fault, and not the export, PyTorch raises an error of its own.
            results = list(self.owner.graph(*arguments))
            self.fix_sizes(str(error))
            return results
        outputs = given if isinstance(given, tuple) else (given,)
        if learning := torch.is_grad_enabled() and [
            x for x in arguments if getattr(x, "requires_grad", False)
        ]:
            outputs = tuple(
                NoGradient.apply(lambda y=y: y, *learning) if learns else y
                for y, learns in zip(outputs, self.probe.learns, strict=True)
            )
        return self.probe.results_from(outputs, arguments, self.sizes)


class CompiledGraph:
    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]) -> None:
        self.graph, self.floats = unwrap_floats(graph)
        self.options = options
        self.sample_count = int(options.pop("samples", 1))
        self.watched = Weights(bool(options.pop("frozen", False)))
        nodes = graph.graph.find_nodes(op="placeholder")
        self.numbers = [
            i for i, x in enumerate(examples) if i in self.floats or not isinstance(x, torch.Tensor)
        ]
        self.weights = [i for i, x in enumerate(examples) if i not in self.floats and is_weight(nodes[i], x)]
        self.inputs = sorted(set(range(len(examples))) - {*self.weights, *self.numbers})
        self.own_weights = [*graph.parameters(), *graph.buffers()]
        self.sizes = OpenSizes.of(graph, self.inputs)
        self.constants = [i for i in self.numbers if not is_size(nodes[i], [nodes[k] for k in self.inputs])]
        #: The one that was used last comes last.
        self.variants: list[Variant] = []
        self.number_sets: set[Hashable] = set()
        #: The latest engine of each form.
        self.files: dict[Hashable, Path] = {}

    def form_of(self, arguments: Sequence[Any]) -> Hashable:
        # Their text tells 0.0 from -0.0.
        if self.sizes:
            return "open", *(repr(arguments[i]) for i in self.numbers if i not in self.sizes.changing)
        layouts = ((arguments[i].shape, arguments[i].stride()) for i in self.inputs)
        return *layouts, *(repr(arguments[i]) for i in self.numbers)

    def takes_numbers(self, arguments: Sequence[Any]) -> bool:
        numbers = tuple(repr(arguments[i]) for i in self.constants)
        if len(self.number_sets) < MOST_NUMBER_SETS:
            self.number_sets.add(numbers)
        return numbers in self.number_sets

    def variant_for(self, arguments: Sequence[Any], inputs: Sequence[torch.Tensor]) -> Variant | None:
        if not self.takes_numbers(arguments):
            warn_of_pytorch("a number keeps changing")
            return None
        state = self.watched.state_of([*(arguments[i] for i in self.weights), *self.own_weights])
        if state is None:
            return None
        form = self.form_of(arguments)
        for variant in reversed(self.variants):
            if variant.state == state and variant.form == form and variant.takes(inputs):
                break
        else:
            if self.watched.changes > MOST_CHANGES:
                warn_of_pytorch("its weights or buffers keep changing")
                return None
            variant = Variant(self, arguments, form, state)
        others = [other for other in self.variants if other is not variant]
        self.variants = [*others, variant][-MOST_VARIANTS * self.watched.most_sets :]
        return variant

    def __call__(self, *given: Any) -> Sequence[Any]:
        arguments = list(given)
        for i in self.floats:
            arguments[i] = given[i].item()
        inputs = [arguments[i] for i in self.inputs]
        variant = self.variant_for(arguments, inputs)
        return variant(arguments, inputs) if variant else list(self.graph(*arguments))


def compile_graph(
    graph: torch.fx.GraphModule, examples: Sequence[Any], options: dict[str, Any] | None = None
) -> Callable[..., Sequence[Any]]:
    if not options or "tolerance" not in options:
        raise InputError('give the loss that you accept, as in options={"tolerance": 0.01}')
    compiled = CompiledGraph(graph, examples, dict(options))
    if all(map(is_readable, [*(examples[i] for i in compiled.weights), *compiled.own_weights])):
        return compiled
    warn_of_pytorch("it cannot read all of its weights")
    return lambda *arguments: graph(*arguments)
