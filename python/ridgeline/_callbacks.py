"""The functions that a caller gives a job, and the thread that they run on."""

import inspect
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

from ridgeline import _core

T = TypeVar("T")
Metric = Callable[..., float]


class Progress(NamedTuple):
    """What a job is doing. The figures are None unless the route in `subject` has just been measured."""

    seconds: float
    activity: str
    subject: str
    loss: float | None = None
    latency_ms: float | None = None
    speedup: float | None = None


def sees_inputs(metric: Metric) -> bool:
    try:
        parameters = list(inspect.signature(metric).parameters)
    except ValueError:  # of a function in C
        return False
    return "inputs" in parameters[2:]


class Caller:
    """Runs a job on another thread, so that this one hears Ctrl-C and can call its own functions."""

    def __init__(self) -> None:
        self.stop = _core.Stop()
        self.calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self.failed = False

    def ask(self, call: Callable[[], T]) -> T | None:
        """From the job's threads. It gives None once anything has failed here."""
        answer: Future[T] = Future()
        self.calls.put((answer, call))
        while not self.failed:
            if wait([answer], 0.05).done:
                return answer.result()
        return None

    def relay_progress(self, progress: Callable[[Progress], object]) -> Callable[..., object]:
        def relayed(
            seconds: float, activity: bytes, subject: bytes, trial: tuple[float, ...] | None
        ) -> object:
            texts = activity.decode(errors="replace"), subject.decode(errors="replace")
            return self.ask(lambda: [progress(Progress(seconds, *texts, *(trial or ())))])

        return relayed

    def relay_metric(self, metric: Metric) -> Callable[..., float | None]:
        wants_inputs = sees_inputs(metric)

        def relayed(*sides: list[Any]) -> float | None:
            outputs, references, inputs = (side[0] if len(side) == 1 else tuple(side) for side in sides)
            more = {"inputs": inputs} if wants_inputs else {}
            return self.ask(lambda: float(metric(outputs, references, **more)))

        return relayed

    def run(self, job: Callable[[], T]) -> T:
        result: Future[T] = Future()

        def work() -> None:
            try:
                result.set_result(job())
            except BaseException as error:
                result.set_exception(error)
            self.calls.put(None)

        thread = threading.Thread(target=work, name="ridgeline")
        try:
            thread.start()
            while (call := self.calls.get()) is not None:
                call[0].set_result(call[1]())
        except BaseException as error:
            # After Ctrl-C the job saves what it has. After any other failure it has no result.
            if not isinstance(error, Exception):
                self.stop.request()
            self.failed = True
            if thread.ident is not None:
                wait([result])
            raise
        return result.result()
