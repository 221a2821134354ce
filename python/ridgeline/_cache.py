"""Keeps the engines that were tuned for PyTorch modules."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from ridgeline._core import InputError, version
from ridgeline._jobs import NoEligibleRoute, device_facts, run_job, settings_of

ENGINE, STUDY = "model.engine", "model.study"
USUAL_GIBIBYTES = "10"
T = TypeVar("T")


def cache_folder() -> Path:
    given = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (given if given.is_absolute() else Path.home() / ".cache") / "ridgeline/torch"


def most_bytes() -> float:
    text = os.environ.get("RIDGELINE_TORCH_CACHE_GIB") or USUAL_GIBIBYTES
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 2**30
    raise InputError(f"RIDGELINE_TORCH_CACHE_GIB is {text!r}, which is not a number of gibibytes")


def key_of(model: Path, options: dict[str, Any], samples: Iterable[Path]) -> str:
    """Of the model, the options, the device, the release and those samples."""
    names = sorted(options.keys() - {"data", "progress", "quiet", "verbose"})
    settings = [(name, setting) for name in names for setting in settings_of(name, options[name])]
    facts = [run_job("inspect", model)["model"], settings, version, device_facts(options["device"])]
    digest = hashlib.sha256(repr(facts).encode())
    for sample in sorted(samples):
        digest.update(sample.read_bytes())
    return digest.hexdigest()[:32]


def trim(bound: float) -> None:
    """Drops the entries that were used longest ago, but for those that a process is making or finding."""
    entries = []
    for lock in cache_folder().glob("*/lock"):
        with contextlib.suppress(FileNotFoundError):
            entries.append((lock.stat().st_mtime, lock, sum(f.stat().st_size for f in lock.parent.iterdir())))
    total = sum(size for _, _, size in entries)
    for _, lock, size in sorted(entries):
        if total <= bound:
            return
        with contextlib.suppress(BlockingIOError, FileNotFoundError), lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent)
            total -= size


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if os.fstat(lock.fileno()).st_nlink > 0:  # Or else it was dropped during the wait.
                yield
                os.utime(lock.fileno())
                return


def entry(key: str, fill: Callable[[Path], object], read: Callable[[Path], T], spare: Path) -> T:
    """What `read` finds in an engine's folder, which `fill` writes unless it is there and whole. If the cache
    cannot be written, the folder is `spare`."""
    folder, bound = cache_folder() / key, most_bytes()
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(locked(folder))
        except OSError as error:
            warnings.warn(f"Ridgeline passes over its cache: {error}", stacklevel=2)
            fill(spare)
            return read(spare)
        held.callback(trim, bound)
        # An interrupted run leaves an engine too, but not the best one.
        if (folder / "finished").exists():
            try:
                return read(folder)
            except (InputError, OSError, UnicodeError) as error:
                warnings.warn(f"Ridgeline replaces a damaged entry of its cache: {error}", stacklevel=2)
        for file in set(folder.iterdir()) - {folder / "lock"}:
            file.unlink()
        fill(folder)
        (folder / "finished").touch()
        return read(folder)


def tune_once(model: Path, options: dict[str, Any], read: Callable[[Path, Path], T]) -> T:
    """Gives what `read` makes of the tuned engine and its study. The model stays too, for `pick`."""

    def fill(folder: Path) -> None:
        run_job("tune", model, folder / ENGINE, {**options, "study": folder / STUDY}, is_temporary=True)

    key = key_of(model, options, options["data"].iterdir())
    return entry(key, fill, lambda folder: read(folder / ENGINE, folder / STUDY), model.parent)


def graph_engine(
    model: Path, options: dict[str, Any], earlier: Path | None, route: str | None, read: Callable[[Path], T]
) -> tuple[T, str]:
    """An engine for a graph of `torch.compile`, and its route. A restart meets other samples, so they are no
    part of the key.

    Before a search it tries an `earlier` engine of that graph with the new weights, and then `route` alone.
    """

    def refit(engine: Path) -> str:
        shared = {"data", "device", "threads", "margin", "quiet", "verbose", "progress"}
        chosen = {name: value for name, value in options.items() if name in shared}
        return str(run_job("refit", model, engine, chosen, engine=str(earlier))["route"])

    def search(engine: Path, **changes: Any) -> dict[str, Any]:
        return run_job("tune", model, engine, {**options, **changes, "study": model.with_name(STUDY)})

    def check_route(engine: Path) -> str | None:
        # No terms at all would stand for every route.
        found = search(
            engine, routes=route or "-select=heuristic", routes_file=None, search="full", precision=None
        )
        return route if found["winner"]["route"] == route else None

    def fill(folder: Path) -> None:
        found = None
        for attempt, is_possible in ((refit, earlier is not None), (check_route, route is not None)):
            if found is None and is_possible:
                with contextlib.suppress(InputError, NoEligibleRoute):
                    found = attempt(folder / ENGINE)
        if found is None:
            found = search(folder / ENGINE)["winner"]["route"]
        (folder / "route").write_text(found)

    def read_both(folder: Path) -> tuple[T, str]:
        return read(folder / ENGINE), (folder / "route").read_text()

    return entry(key_of(model, options, []), fill, read_both, model.parent)
