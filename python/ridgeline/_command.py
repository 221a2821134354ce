"""Runs the `ridgeline` command, so that no trial can hurt the interpreter."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ridgeline._core import Error, InputError
from ridgeline._native import EXECUTABLE, environment

StrPath = str | os.PathLike[str]


class NoEligibleRoute(Error):
    """No route meets the tolerance and the other constraints. `summary` is the command's JSON."""

    def __init__(self, summary: dict[str, Any]) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        miss = self.summary.get("nearest_miss")
        nearest = miss and f". The nearest miss is '{miss['route']}', with loss {miss.get('loss')}"
        return f"no route meets the constraints{nearest or ''}"


def flag_words(name: str, value: object) -> Iterator[str]:
    flag = "--" + name.replace("_", "-")
    if value is None or isinstance(value, bool):
        yield from [flag] if value else []
    elif name.endswith(("shape", "shapes")) and isinstance(value, Mapping):
        for port, sizes in value.items():
            yield f"{flag.removesuffix('s')}={port}:{'x'.join(map(str, sizes)) or 'scalar'}"
    elif isinstance(value, Mapping):
        yield from (f"{flag}={key}={item}" for key, item in value.items())
    elif isinstance(value, list | tuple):
        items = [",".join(value)] if name == "precision" else value
        yield from (f"{flag}={item}" for item in items)
    else:
        yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"


def command(
    name: str,
    subject: StrPath | None = None,
    options: Mapping[str, object] | None = None,
    descriptors: Sequence[int] = (),
    meanwhile: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Gives the command's JSON. Each option is a flag, but for `quiet`, which shows only warnings."""
    flags = dict(options or {})
    quiet = flags.pop("quiet", False)
    words = [name, *([] if subject is None else [os.path.abspath(subject)]), "--json"]
    words += [word for item in flags.items() for word in flag_words(*item)]
    # In a group of its own, the command hears of Ctrl-C once, from here, and then saves what it has.
    with (
        tempfile.TemporaryFile() as printed,
        tempfile.TemporaryFile("w+", errors="replace") as progress,
        subprocess.Popen(
            [EXECUTABLE, *words],
            env={**environment(), "RIDGELINE_CALLER": str(os.getpid())},
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=progress if quiet else None,
            pass_fds=descriptors,
            process_group=0,
        ) as process,
    ):
        try:
            meanwhile()
            process.wait()
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            process.wait()
            raise
        except Exception:
            process.wait()
            raise
        finally:
            process.kill()
        printed.seek(0)
        text = printed.read()
        progress.seek(0)
        sys.stderr.writelines(line for line in progress if line.startswith("warning: "))
    # If the caller ignores SIGCHLD, every status reads as 0. So the document alone tells how it ended.
    try:
        document: dict[str, Any] = json.loads(text)
    except ValueError:
        raise Error(f"'ridgeline {name}' ended with status {process.returncode} and no result") from None
    status = document.get("exit_code", 0)
    if status == 3:
        raise NoEligibleRoute(document)
    if status != 0:
        raise (InputError if status == 2 else Error)(document["error"])
    return document
