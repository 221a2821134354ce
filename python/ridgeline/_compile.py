"""Building and tuning."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ridgeline._command import StrPath, command
from ridgeline._core import InputError
from ridgeline._engine import Engine
from ridgeline._metric import Metric, tune_with
from ridgeline._samples import is_torch, write_samples
from ridgeline._study import Study, Tolerance

Data = StrPath | Iterable[Any] | None


class Job:
    """A model and its samples as files, and the flags for one command."""

    def __init__(self, model: Any, data: Data, output: StrPath | None, options: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="ridgeline-")
        here = Path(self.folder.name)
        self.flags = {**options, "output": output or here / "model.engine"}
        self.study = Path(options.get("study") or f"{os.fspath(self.flags['output'])}.study")
        name = f"{self.study.name}.onnx"
        self.model = Path(model) if isinstance(model, str | os.PathLike) else here / name
        if is_torch(model, "nn.Module"):
            from ridgeline._export import export_module

            if data is None or isinstance(data, str | os.PathLike):
                raise InputError("a module needs `data`: an iterable of its inputs")
            device, data = export_module(model, data, self.model)
            self.flags["device"] = options.get("device") or device
        elif isinstance(model, bytes) or hasattr(model, "SerializeToString"):
            self.model.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        elif not isinstance(model, str | os.PathLike):
            raise InputError(f"a {type(model).__name__} is no path, ONNX model or PyTorch module")
        given = data is None or isinstance(data, str | os.PathLike)
        self.flags["data"] = data if given else write_samples(data, self.model, here / "samples")  # type: ignore[arg-type]

    @contextlib.contextmanager
    def keeping_model(self) -> Iterator[None]:
        """`pick` needs the model. So one without a file goes beside whichever study is written."""
        failed = Path(f"{self.study}.failed")
        places = {self.study: self.study.parent, failed: Path(f"{failed}.model")}
        before = {study: study.exists() and study.stat().st_mtime_ns for study in places}
        try:
            yield
        finally:
            here = Path(self.folder.name)
            for study, there in places.items():
                written = study.exists() and study.stat().st_mtime_ns != before[study]
                if written and self.model.parent == here != self.study.parent:
                    there.mkdir(exist_ok=True)
                    for part in here.iterdir():
                        if part.name.startswith(self.model.name):
                            Path(shutil.copyfile(part, there / f"{part.name}.partial")).replace(
                                there / part.name
                            )

    def engine(self, threads: int | None = None) -> Engine:
        device = str(self.flags.get("device") or "").partition(",")[0]
        engine = Engine(self.flags["output"], device, threads or self.flags.get("threads"))
        engine._folder = self.folder
        return engine


def build(model: Any, output: StrPath | None = None, *, data: Data = None, **options: Any) -> Engine:
    """Compiles a model by one route, quickly. The arguments are as `tune` takes them."""
    job = Job(model, data, output, options)
    command("build", job.model, job.flags)
    return job.engine()


def tune(
    model: Any,
    output: StrPath | None = None,
    *,
    tolerance: Tolerance,
    data: Data = None,
    metric: str | Metric | None = None,
    cache: bool = True,
    **options: Any,
) -> Engine:
    """Finds the fastest engine within `tolerance`. Its `study` has the evidence.

    model: an ONNX file's path, its bytes, an onnx.ModelProto or a torch.nn.Module.
    output: where the engine goes, with its study beside it. Without it, they last as long as the result.
    data: a folder of samples, or an iterable of them. Each is a tensor, a tuple or a mapping by name.
    metric: a metric's name, or a callable that is given one sample's outputs and then its reference outputs,
        as NumPy arrays, and returns their loss.
    cache: a module that is given no `output` is tuned once, and is found on disk after that.
    options: the flags of `ridgeline tune`, such as budget=30 or shapes={"x": (1, 3, 224, 224)}.
        quiet=True shows only warnings.

    Ctrl-C stops it, after the study and the best engine so far have been written. An earlier tuned engine at
    `output` is then left as it was.
    """
    if options.get("dry_run"):
        raise InputError("`tune` gives an engine, so it has no dry run. The command has")
    job = Job(model, data, output, {**options, "tolerance": tolerance})
    kept = output or options.keys() & {"study", "report", "save_plan"}
    with job.keeping_model():
        if callable(metric):
            path = tune_with(metric, job.model, job.flags)["study"]
        elif cache and is_torch(model, "nn.Module") and not kept:
            from ridgeline._cache import tune_once

            path = tune_once(job.model, job.flags, metric)
        else:
            path = command("tune", job.model, {**job.flags, "metric": metric})["study"]
    study = Study(path)
    engine = job.engine(study._threads)
    engine.study, study._folder = study, job.folder
    return engine
