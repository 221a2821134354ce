"""Turns a PyTorch module and its samples into an ONNX model and that model's samples."""

import contextlib
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from onnxscript import ir
from torch.utils._pytree import tree_leaves

from ridgeline._core import InputError
from ridgeline._guards import Guards
from ridgeline._translations import TRANSLATIONS


class OpenModule(torch.nn.Module):
    """A module that says which sizes of its inputs change from call to call."""

    #: For each input, its axes. With none, every size is fixed.
    open_axes: Sequence[Sequence[int]] = ()
    #: Those of its latest export.
    guards: Guards | None = None


def tensors_of(result: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


class Flat(torch.nn.Module):
    """Takes tensors in order, and gives all of the module's in one tuple."""

    def __init__(self, module: torch.nn.Module, keywords: list[str] | None) -> None:
        super().__init__()
        self.module, self.keywords = module, keywords
        self.training = False

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if self.keywords is None:
            return tuple(tensors_of(self.module(*inputs)))
        return tuple(tensors_of(self.module(**dict(zip(self.keywords, inputs, strict=True)))))


def positional_names(module: torch.nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"input_{i}" for i in range(len(names), count))][:count]


@contextlib.contextmanager
def exporter_errors() -> Iterator[None]:
    try:
        yield
    except (torch.onnx.OnnxExporterError, ir.passes.PassError) as error:
        raise InputError(f"PyTorch cannot export the module to ONNX: {error.__cause__ or error}") from error


def export_module(
    module: torch.nn.Module, data: Iterable[Any], path: Path
) -> tuple[str, Iterator[Mapping[str, Any]]]:
    """Gives the module's device, and samples that have its own outputs, which checks the exporter too."""
    if any(part.training for part in module.modules()):
        raise InputError("the module is in training mode. Call its eval() first")
    samples = iter([data] if isinstance(data, Mapping) else data)
    if (first := next(samples, None)) is None:
        raise InputError("`data` holds no samples")
    keywords = list(first) if isinstance(first, Mapping) else None
    names = keywords or positional_names(module, len(first) if isinstance(first, tuple | list) else 1)
    flat = Flat(module, keywords)
    state = next(itertools.chain(module.parameters(), module.buffers()), None)

    def inputs_of(sample: Any) -> tuple[torch.Tensor, ...]:
        if isinstance(sample, Mapping):
            given = [sample[name] for name in names if name in sample]
        else:
            given = list(sample) if isinstance(sample, tuple | list) else [sample]
        if len(given) != len(names):
            raise InputError(f"a sample lacks some of the inputs {names}, or has others")
        return tuple(
            torch.as_tensor(x, device=None if state is None else state.device).detach().clone() for x in given
        )

    def outputs_of(sample: Any) -> tuple[torch.Tensor, ...]:
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return tuple(flat(*inputs_of(sample)))

    example = inputs_of(first)
    outputs = [f"output_{i}" for i in range(len(outputs_of(first)))]
    axes = module.open_axes if isinstance(module, OpenModule) else ()
    sizes = (tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes),) if any(axes) else None
    with torch.no_grad(), exporter_errors():
        exported = torch.onnx.export(
            flat,
            example,
            path,
            input_names=names,
            output_names=outputs,
            dynamic_shapes=sizes,
            dynamo=True,
            verbose=False,
            custom_translation_table=TRANSLATIONS,
        )
    if sizes:
        guards = module.guards = Guards(exported.exported_program)
        samples = (sample for sample in samples if guards.hold_for(inputs_of(sample)))
    with_references = (
        dict(zip([*names, *outputs], [*inputs_of(sample), *outputs_of(sample)], strict=True))
        for sample in itertools.chain([first], samples)
    )
    return str(example[0].device), with_references
