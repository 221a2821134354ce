import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

version: str

class Error(Exception): ...
class InputError(Error, ValueError, TypeError): ...

class Form(enum.Enum):
    numpy = 0
    capsule = 1
    exporter = 2

def device_kind_of(path: str | os.PathLike[str], /) -> str: ...

class Engine:
    def __init__(self, path: str | os.PathLike[str], device: str, threads: int, /) -> None: ...
    def inputs(self) -> list[tuple[str, str, list[int]]]: ...
    def outputs(self) -> list[tuple[str, str, list[int]]]: ...
    def gpu(self) -> int: ...

class Context:
    def __init__(self, engine: Engine, /) -> None: ...
    def run(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any] | None,
        stream: int,
        form: Form,
        /,
        hold: bool = False,
    ) -> list[Any]: ...
    def run_allocating(
        self,
        inputs: Sequence[Any],
        allocate: Callable[[str, list[int]], tuple[Any, int]],
        stream: int,
        hold: bool,
        /,
    ) -> list[Any] | None: ...
    def hold(self, source: object, /) -> None: ...
    def seed(self, seed: int, /) -> None: ...
    def wait(self) -> None: ...
    def precede(self, stream: int, /) -> None: ...

class Watch:
    def __init__(self, device: str, ranges: Sequence[tuple[int, int]], /) -> None: ...
    def hash(self, stream: int, /) -> tuple[int, int]: ...

_Algorithm = tuple[str, str, bool, float, float | None]

def rank(problem: object, options: object, constants: dict[str, Any], /) -> list[_Algorithm]: ...
def find(problem: object, options: object, constants: dict[str, Any], /) -> list[_Algorithm]: ...
def compile(problem: object, options: object, constants: dict[str, Any], /) -> Engine: ...
def describe(tensor: object, /) -> tuple[str, int]: ...

class Stop:
    def request(self) -> None: ...

def answer(
    job: str,
    subject: str | bytes,
    is_temporary: bool,
    output: str,
    settings: list[tuple[str, object]],
    quiet: bool,
    stop: Stop,
    environment: dict[str, bytes],
    progress: Callable[..., object] | None,
    metric: Callable[..., float | None] | None,
    metric_sees_inputs: bool,
) -> tuple[str, str]: ...
