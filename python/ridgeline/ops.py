"""One operator, with no model.

Each problem lists its inputs, of which those in [brackets] come only if its flag of that name is set. One
stride, dilation or pad stands for those of all axes.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ridgeline import _core
from ridgeline._engine import Engine
from ridgeline._native import load_nvidia_libraries

Shape = Sequence[int]


@dataclass(frozen=True)
class Problem:
    """What is to be computed, without the values."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, int) and field.name in ("strides", "dilations", "pads", "kernel"):
                value = [value]
            if isinstance(value, list):
                object.__setattr__(self, field.name, tuple(value))


@dataclass(frozen=True)
class Convolution(Problem):
    """x, w, [bias] -> y. `input` is N,C and one to three spatial sizes, and `weights` is K,C/groups,kernel...

    `pads` may be as in ONNX: all the beginnings, then all the ends. With `channels_last`, `input`, x and y
    are N,spatial...,C.
    """

    input: Shape
    weights: Shape
    strides: Shape | int = 1
    dilations: Shape | int = 1
    pads: Shape | int = 0
    groups: int = 1
    bias: bool = False
    channels_last: bool = False


@dataclass(frozen=True)
class ConvolutionDataGradient(Problem):
    """dy, w -> dx. This is also the transposed convolution."""

    forward: Convolution


@dataclass(frozen=True)
class ConvolutionWeightGradient(Problem):
    """x, dy -> dw, and db if the convolution has a bias."""

    forward: Convolution


@dataclass(frozen=True)
class MatMul(Problem):
    """a, b, [bias] -> a @ b + bias. The shapes are the tensors' own, before they are transposed."""

    a: Shape
    b: Shape
    transpose_a: bool = False
    transpose_b: bool = False
    bias: bool = False


@dataclass(frozen=True)
class Attention(Problem):
    """q, k, v, [mask] -> softmax(scale * q @ k^T + mask) @ v. They are B,H,S,D and B,H,T,D and B,H,T,E."""

    q: Shape
    k: Shape
    v: Shape
    mask: Shape | None = None
    causal: bool = False
    scale: float | None = None


@dataclass(frozen=True)
class Normalisation(Problem):
    """x, scale, [bias] -> y, over the dimensions from `axis` on. `rms` leaves the mean in."""

    input: Shape
    axis: int = -1
    epsilon: float = 1e-5
    rms: bool = False
    bias: bool = False


@dataclass(frozen=True)
class Pooling(Problem):
    """x -> y. The shapes are as a Convolution's. Padding never counts towards an average."""

    input: Shape
    kernel: Shape | int
    strides: Shape | int = 1
    dilations: Shape | int = 1
    pads: Shape | int = 0
    average: bool = False
    channels_last: bool = False


@dataclass(frozen=True)
class Recurrent(Problem):
    """x, w, r, [bias], [lengths], [state] -> y, the last hidden state, and an LSTM's last cell state.

    The tensors are those of ONNX's RNN, GRU (with linear_before_reset) and LSTM. `input` is steps,batch,size.
    """

    input: Shape
    hidden_size: int
    cell: Literal["rnn", "gru", "lstm"] = "lstm"
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    bias: bool = False
    lengths: bool = False
    state: bool = False


@dataclass(frozen=True)
class Options:
    """The keywords of the functions below. `algorithm` is an Algorithm's `id`, or a provider's name."""

    device: str = ""
    threads: int = 0
    type: str = "f32"
    algorithm: str = ""
    tf32: bool = False
    deterministic: bool = False
    workspace: int = 1 << 30

    def __post_init__(self) -> None:
        if self.device != "cpu":
            load_nvidia_libraries()


class Algorithm(NamedTuple):
    """The times are of the problem's main kernel. Only `find` gives `measured_ms`."""

    id: str
    description: str
    deterministic: bool
    predicted_ms: float
    measured_ms: float | None


Constants = Mapping[str, Any] | None


def rank(problem: Problem, constants: Constants = None, **options: Any) -> list[Algorithm]:
    """Every algorithm that applies, the likely fastest first. It runs no kernel."""
    return [Algorithm(*row) for row in _core.rank(problem, Options(**options), dict(constants or {}))]


def find(problem: Problem, constants: Constants = None, **options: Any) -> list[Algorithm]:
    """Checks and times them, and gives those that pass, the fastest first."""
    return [Algorithm(*row) for row in _core.find(problem, Options(**options), dict(constants or {}))]


def compile(problem: Problem, constants: Constants = None, **options: Any) -> Engine:
    """An engine for just `problem`. Weights given as `constants` are packed once, which is faster."""
    return Engine._of(_core.compile(problem, Options(**options), dict(constants or {})))


_compiled = functools.lru_cache(64)(compile)


def run(problem: Problem, *inputs: Any, **options: Any) -> Any:
    """Runs it in the first input's type, and where that lies. The last 64 problems stay compiled."""
    kind, gpu = _core.describe(inputs[0] if inputs else None)
    return _compiled(problem, **{"device": "cpu" if gpu < 0 else f"cuda:{gpu}", "type": kind, **options})(
        *inputs
    )
