"""Running an engine."""

import contextlib
import os
import shutil
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack

from ridgeline import _core
from ridgeline._frameworks import runner_for, stream_handle
from ridgeline._jobs import run_job
from ridgeline._native import load_nvidia_libraries
from ridgeline._options import BenchOptions, StrPath, VerifyOptions, WarmOptions
from ridgeline._ports import by_position, in_order, ports
from ridgeline._state import State

if TYPE_CHECKING:
    from ridgeline._study import Study

MAGIC = b"RIDGELINE ENGINE"


def stamp_of(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


class GuardCounts(NamedTuple):
    """What the range guard of an 8-bit engine has done."""

    #: The calls that it has checked. An engine without a guard has none.
    calls: int
    #: Those that lay far outside what the engine was calibrated on, and took the slower path on floats.
    wide_calls: int


class Contexts(threading.local):
    """Each thread gets its own."""

    def __init__(self, engine: _core.Engine) -> None:
        self.context = _core.Context(engine)


class Engine:
    """Weights and kernels, ready on a device. Any number of threads may call it at once.

    Tensors pass by DLPack, without a copy, and the outputs are of the first input's library. On a GPU, a call
    only queues its work, on that library's current stream. It also takes tensors that are all on the host.
    """

    path: Path | None = None
    #: Of an engine that `tune` has just made.
    study: "Study | None" = None
    #: The temporary folder that holds `path`, if there is one.
    _folder: object = None

    def __init__(self, path: StrPath, device: str | None = None, threads: int | None = None) -> None:
        """`device` is "cpu", "cuda" or "cuda:N". The default is the kind that the engine was built for."""
        if str(device or _core.device_kind_of(path)).startswith("cuda"):
            load_nvidia_libraries()
        self._adopt(_core.Engine(path, str(device or ""), threads or 0))
        self.path = Path(path).absolute()
        # A later build may put another file at that path.
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = stamp_of(self._descriptor)

    @classmethod
    def _of(cls, engine: _core.Engine) -> Self:
        self = cls.__new__(cls)
        self._adopt(engine)
        return self

    def _adopt(self, engine: _core.Engine) -> None:
        self.inputs, self.outputs = ports(engine.inputs()), ports(engine.outputs())
        self._gpu = engine.gpu()
        self._engine = engine
        self._contexts = Contexts(engine)

    @property
    def device(self) -> str:
        return "cpu" if self._gpu < 0 else f"cuda:{self._gpu}"

    @property
    def guard_counts(self) -> GuardCounts:
        """Since it was opened, in all threads and states."""
        return GuardCounts(*self._engine.guard_counts())

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Takes the inputs in order or by name. Gives the one output, or a tuple of them."""
        given = by_position(inputs, named, self.inputs) if named else inputs
        run = runner_for(type(given[0]) if given else object)
        outputs = run(self._contexts.context, self._gpu, given, None, None)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Any, *, out: Any = None, stream: Any = None) -> dict[str, Any]:
        """Gives the outputs by name. `inputs` and `out` are each a mapping, a sequence or one tensor.

        With `out`, the outputs are written there. `stream` is a CUDA stream, or its handle.
        """
        given = in_order(inputs, self.inputs, "input")
        targets = None if out is None else in_order(out, self.outputs, "output")
        handle = None if stream is None else stream_handle(stream)
        run = runner_for(type(given[0]) if given else object)
        outputs = run(self._contexts.context, self._gpu, given, targets, handle)
        return dict(zip((port.name for port in self.outputs), targets or outputs, strict=True))

    def state(self, capacity: int | None = None, pairs: Mapping[str, str] | None = None) -> State:
        """A new sequence, whose caches may grow to `capacity`, or by default without a limit.

        `pairs` maps each input of the state to the output that follows it. By default they are found.
        """
        return State(self._engine, (self.inputs, self.outputs), capacity or 0, pairs or {})

    def seed(self, seed: int) -> None:
        """Starts this thread's random numbers over. Each seed gives the same calls every time."""
        if not 0 <= seed < 2**64:
            raise _core.InputError(f"the seed {seed} is not between 0 and 2**64 - 1")
        self._contexts.context.seed(seed)

    def wait(self) -> None:
        """Waits for this thread's calls, and raises the InputError of any index that was out of range."""
        self._contexts.context.wait()

    def _file(self) -> Path:
        if self.path is None:
            raise _core.InputError("the engine of one operator has no file")
        if stamp_of(self._descriptor) != self._stamp:
            raise _core.InputError(f"{str(self.path)!r} has been overwritten since this engine was opened")
        return Path(f"/proc/{os.getpid()}/fd/{self._descriptor}")

    def save(self, path: StrPath) -> None:
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as existing:
            if existing.read(len(MAGIC)) not in (b"", MAGIC):
                raise _core.InputError(f"{os.fspath(path)!r} is no engine, and would be replaced")
        partial = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
        try:
            shutil.copyfile(self._file(), partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def inspect(self) -> dict[str, Any]:
        """What `ridgeline inspect --json` prints."""
        return run_job("inspect", self._file())

    def bench(self, **options: Unpack[BenchOptions]) -> dict[str, Any]:
        """What `ridgeline bench --json` prints. Each option is one of its flags."""
        return run_job("bench", self._file(), options=options)

    def verify(self, **options: Unpack[VerifyOptions]) -> dict[str, Any]:
        """What `ridgeline verify --json` prints. Its `passed` is the verdict."""
        self._file()
        # It looks for the study and the model beside the engine's own path.
        return run_job("verify", str(self.path), options={"device": self.device, **options})

    def warm(self, **options: Unpack[WarmOptions]) -> dict[str, Any]:
        """Compiles the kernels of a range's shapes before they come, as `ridgeline warm` does."""
        return run_job("warm", self._file(), options={"device": self.device, **options})

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in side] for side in (self.inputs, self.outputs))
        return f"<ridgeline.Engine on {self.device}: {inputs} -> {outputs}>"
