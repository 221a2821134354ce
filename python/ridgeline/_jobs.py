"""Calls the compiler's jobs."""

import json
import numbers
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ridgeline import _core
from ridgeline._callbacks import Caller, sees_inputs
from ridgeline._core import Error, InputError
from ridgeline._native import load_nvidia_libraries, worker_environment
from ridgeline._options import StrPath


class NoEligibleRoute(Error):
    """No route meets the tolerance and the other constraints. `summary` is the command's JSON."""

    def __init__(self, summary: dict[str, Any]) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        if reason := self.summary.get("reason"):
            return str(reason)
        miss = self.summary.get("nearest_miss")
        route = miss and (f"'{miss['route']}'" if miss["route"] else "the default route")
        nearest = miss and f". The nearest miss is {route}, with loss {miss.get('loss')}"
        return f"no route meets the constraints{nearest or ''}"


def settings_of(name: str, value: object) -> Iterator[object]:
    """What an option is set to, one value after the other."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or value is False:
        return
    if isinstance(value, bool):
        yield value
    elif isinstance(value, numbers.Real):
        yield float(value)
    elif isinstance(value, list | tuple):
        yield from (setting for item in value for setting in settings_of(name, item))
    elif not isinstance(value, Mapping):
        yield os.fsencode(value if isinstance(value, os.PathLike | bytes) else str(value))
    elif name.endswith(("shape", "shapes")):
        try:
            yield {
                str(port): [int(np.int64(operator.index(size))) for size in sizes]
                for port, sizes in value.items()
            }
        except (TypeError, OverflowError):
            raise InputError(f"`{name}` must give each input's name a sequence of whole numbers") from None
    else:
        yield from (os.fsencode(f"{key}={item}") for key, item in value.items())


def run_job(
    job: str,
    subject: StrPath | bytes = "",
    output: StrPath = "",
    options: Mapping[str, Any] | None = None,
    is_temporary: bool = False,
    engine: StrPath = "",
) -> dict[str, Any]:
    """Gives what the command of that name prints under --json. Bytes are a model's."""
    named = dict(options or {})
    quiet, progress = bool(named.pop("quiet", False)), named.pop("progress", None)
    metric = named.pop("metric") if job == "tune" and callable(named.get("metric")) else None
    settings = [(name, setting) for name, value in named.items() for setting in settings_of(name, value)]
    # `inspect` opens a device only for an Engine, which has loaded what it needs.
    if job != "inspect" and named.get("device") != "cpu":
        load_nvidia_libraries()
    caller = Caller()
    text, refusal = caller.run(
        lambda: _core.answer(
            job,
            subject if isinstance(subject, bytes) else os.path.abspath(subject),
            is_temporary,
            os.fspath(output),
            os.fspath(engine),
            settings,
            quiet,
            caller.stop,
            {name: os.fsencode(value) for name, value in worker_environment().items()},
            progress and caller.relay_progress(progress),
            metric and caller.relay_metric(metric),
            metric is not None and sees_inputs(metric),
        )
    )
    document: dict[str, Any] = json.loads(text)
    if refusal and job != "verify":
        raise NoEligibleRoute(document)
    return document


def device_facts(name: object) -> Any:
    """The first of the devices that `name` lists, or None if it is not on this machine."""
    try:
        return run_job("device", options={"device": str(name).partition(",")[0], "quiet": True})["device"]
    except InputError:
        return None
