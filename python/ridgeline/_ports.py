"""An engine's inputs and outputs, and how a call's tensors are matched to them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ridgeline import _core
from ridgeline._streams import Tensors


class Port(NamedTuple):
    """One of an engine's inputs or outputs. A size is None where it varies."""

    name: str
    type: str
    shape: tuple[int | None, ...]


def ports(rows: list[tuple[str, str, list[int]]]) -> tuple[Port, ...]:
    return tuple(Port(name, kind, tuple(None if n < 0 else n for n in shape)) for name, kind, shape in rows)


def in_order(tensors: Any, wanted: Sequence[Port], role: str) -> Tensors:
    if not isinstance(tensors, Mapping):
        return tensors if isinstance(tensors, tuple | list) else (tensors,)
    names = [port.name for port in wanted]
    if unknown := [name for name in tensors if name not in names]:
        raise _core.InputError(f"the engine has no {role} {unknown[0]!r}. It has {names}")
    if missing := [name for name in names if name not in tensors]:
        raise _core.InputError(f"{role} {missing[0]!r} is missing")
    return [tensors[name] for name in names]


def by_position(inputs: Tensors, named: dict[str, Any], wanted: Sequence[Port]) -> Tensors:
    first = {port.name: tensor for port, tensor in zip(wanted, inputs, strict=False)}
    if twice := first.keys() & named.keys():
        raise _core.InputError(f"input {twice.pop()!r} is given twice")
    return in_order(first | named, wanted, "input")
