"""Runs several requests as one call, and finds out whether an engine allows that."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ridgeline._core import InputError
from ridgeline._engine import Engine

Arrays = Sequence[np.ndarray]

# A lower precision may round a row differently in a larger batch. Rows that mix differ by far more.
MOST_DIFFERENCE = 0.02


def run_together(engine: Engine, requests: Sequence[Arrays]) -> list[Arrays]:
    """Each request's outputs. Their inputs may differ in size only along the first axis."""
    if len(requests) == 1:
        return [list(engine.run(list(requests[0])).values())]
    ends = np.cumsum([len(inputs[0]) for inputs in requests])
    outputs = engine.run([np.concatenate(column) for column in zip(*requests, strict=True)])
    for name, output in outputs.items():
        if output.shape[:1] != (ends[-1],):
            raise InputError(f"output {name!r} does not have a row for each of the inputs' rows")
    return list(zip(*(np.split(output, ends[:-1]) for output in outputs.values()), strict=True))


def random_row(engine: Engine, shapes: dict[str, Any], rng: np.random.Generator) -> Arrays:
    """Integers are 0 or 1, which are likely to be valid as indices."""
    row = []
    for port in engine.inputs:
        shape = (1, *shapes[port.name][1:])
        if port.type.startswith("f"):
            row.append(rng.standard_normal(shape).astype(f"float{port.type[1:]}"))
        else:
            kind = "bool" if port.type == "bool" else f"{port.type[0]}{int(port.type[1:]) // 8}"
            row.append(rng.integers(0, 2, shape).astype(kind))
    return row


def differs(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape:
        return True
    got, want = (np.nan_to_num(x.astype(np.float64), posinf=1e30, neginf=-1e30) for x in (got, want))
    return bool(np.linalg.norm(got - want) > MOST_DIFFERENCE * np.linalg.norm(want))


def mixing(engine: Engine, shapes: dict[str, Any], count: int) -> str | None:
    """Why `count` requests of these typical shapes cannot share a call, if they cannot."""
    rng = np.random.default_rng(0)
    rows = [random_row(engine, shapes, rng) for _ in range(count)]
    try:
        together = run_together(engine, rows)
        alone = [run_together(engine, [row])[0] for row in rows]
    except InputError as error:
        return f"a batch of random rows fails: {error}"
    for index, port in enumerate(engine.outputs):
        if any(differs(got[index], want[index]) for got, want in zip(together, alone, strict=True)):
            return f"a row of output {port.name!r} depends on the other rows of its batch"
    return None
