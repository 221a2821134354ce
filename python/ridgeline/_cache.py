"""Keeps the engines that were tuned for PyTorch modules."""

import fcntl
import hashlib
import os
from pathlib import Path
from typing import Any

from ridgeline._core import version
from ridgeline._jobs import device_facts, run_job, settings_of


def cache_folder() -> Path:
    given = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (given if given.is_absolute() else Path.home() / ".cache") / "ridgeline/torch"


def key_of(model: Path, options: dict[str, Any]) -> str:
    """Of all that a route holds for: the model, the samples, the options, the device and the release."""
    names = sorted(options.keys() - {"data", "progress", "quiet", "verbose"})
    settings = [(name, setting) for name in names for setting in settings_of(name, options[name])]
    facts = [run_job("inspect", model)["model"], settings, version, device_facts(options["device"])]
    digest = hashlib.sha256(repr(facts).encode())
    for sample in sorted(options["data"].iterdir()):
        digest.update(sample.read_bytes())
    return digest.hexdigest()[:32]


def tune_once(model: Path, options: dict[str, Any]) -> tuple[Path, Path]:
    """Gives the tuned engine and its study. The model stays too, for `pick`."""
    folder = cache_folder() / key_of(model, options)
    folder.mkdir(parents=True, exist_ok=True)
    engine, study, finished = folder / "model.engine", folder / "model.study", folder / "finished"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # An interrupted run leaves an engine too, but not the best one.
        if not all(path.exists() for path in (engine, study, finished)):
            run_job("tune", model, engine, {**options, "study": study}, is_temporary=True)
            finished.touch()
    return engine, study
