"""Keeps the engines that were tuned for PyTorch modules."""

import fcntl
import hashlib
import os
import shutil
from pathlib import Path
from typing import Any

from ridgeline._command import command, flag_words


def cache_folder() -> Path:
    given = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (given if given.is_absolute() else Path.home() / ".cache") / "ridgeline/torch"


def key_of(model: Path, flags: dict[str, Any]) -> str:
    """Of all that a route holds for: the model, the samples, the flags, the machine and the release."""
    machine = command("doctor")
    others = sorted(item for item in flags.items() if item[0] not in ("data", "output", "quiet", "verbose"))
    words = [word for item in others for word in flag_words(*item)]
    digest = hashlib.sha256(
        repr([command("inspect", model)["model"], words, machine["version"], machine["devices"]]).encode()
    )
    for sample in sorted(flags["data"].iterdir()):
        digest.update(sample.read_bytes())
    return digest.hexdigest()[:32]


def tune_once(model: Path, flags: dict[str, Any], metric: str | None) -> Path:
    """Points the `output` flag at the tuned engine, and gives its study. The model stays too, for `pick`."""
    folder = cache_folder() / key_of(model, {**flags, "metric": metric})
    folder.mkdir(parents=True, exist_ok=True)
    flags["output"], study, finished = folder / "model.engine", folder / "model.study", folder / "finished"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # An interrupted run leaves an engine too, but not the best one.
        if not all(path.exists() for path in (flags["output"], study, finished)):
            for part in model.parent.glob(f"{model.name}*"):
                shutil.copyfile(part, folder / part.name)
            command("tune", folder / model.name, {**flags, "metric": metric, "study": study})
            finished.touch()
    return study
