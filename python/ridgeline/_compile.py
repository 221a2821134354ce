"""The jobs that take a model."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Unpack

from ridgeline import _core
from ridgeline._callbacks import Metric
from ridgeline._core import InputError
from ridgeline._engine import Engine
from ridgeline._jobs import run_job
from ridgeline._options import BuildOptions, CompareOptions, RefitOptions, StrPath, Tolerance, TuneOptions
from ridgeline._samples import is_torch, write_samples
from ridgeline._study import Study

Data = StrPath | Iterable[Any] | None


class Job:
    """A model, its samples and its options, in the forms that the compiler takes."""

    def __init__(self, model: Any, data: Data, output: StrPath | None, options: Mapping[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="ridgeline-")
        here = Path(self.folder.name)
        self.options, self.output = dict(options), Path(output or here / "model.engine").absolute()
        self.is_exported = is_torch(model, "nn.Module")
        self.model: Path | bytes
        if self.is_exported:
            from ridgeline._export import export_module

            if data is None or isinstance(data, str | os.PathLike):
                raise InputError("a module needs `data`: an iterable of its inputs")
            # A copy of it goes beside the study, under this name.
            self.model = here / f"{Path(options.get('study') or f'{self.output}.study').name}.onnx"
            device, data = export_module(model, data, self.model)
            self.options["device"] = options.get("device") or device
        elif isinstance(model, str | os.PathLike):
            self.model = Path(model)
        elif isinstance(model, bytes) or hasattr(model, "SerializeToString"):
            self.model = model if isinstance(model, bytes) else model.SerializeToString()
        else:
            raise InputError(f"a {type(model).__name__} is no path, ONNX model or PyTorch module")
        if data is not None and not isinstance(data, str | os.PathLike):
            data = write_samples(data, self.model, here / "samples")
        self.options["data"] = data

    def run(self, name: str, engine: Engine | StrPath = "") -> dict[str, Any]:
        path = engine._file() if isinstance(engine, Engine) else engine
        return run_job(name, self.model, self.output, self.options, self.is_exported, path)

    def engine(self, path: Path | None = None, threads: int | None = None) -> Engine:
        device = str(self.options.get("device") or "").partition(",")[0]
        engine = Engine(path or self.output, device, threads or self.options.get("threads"))
        engine._folder = self.folder
        return engine

    def tuned_engine(self, path: Path, study_path: Path) -> Engine:
        study = Study(study_path)
        engine = self.engine(path, study._threads)
        engine.study, study._folder = study, self.folder
        return engine


def build(
    model: Any, output: StrPath | None = None, *, data: Data = None, **options: Unpack[BuildOptions]
) -> Engine:
    """Compiles a model by one route, quickly. The arguments are as `tune` takes them."""
    job = Job(model, data, output, options)
    job.run("build")
    return job.engine()


def is_cached(cache: bool, output: StrPath | None, options: Mapping[str, Any]) -> bool:
    """Whether a module's engine belongs in the cache."""
    kept = output or options.keys() & {"study", "report", "save_plan"}
    return cache and not kept and not callable(options.get("metric"))


def tune(
    model: Any,
    output: StrPath | None = None,
    *,
    tolerance: Tolerance,
    data: Data = None,
    metric: str | Metric | None = None,
    cache: bool = True,
    **options: Unpack[TuneOptions],
) -> Engine:
    """Finds the fastest engine within `tolerance`. Its `study` has the evidence.

    model: an ONNX file's path, its bytes, an onnx.ModelProto or a torch.nn.Module.
    output: where the engine goes, with its study beside it. Without it, they last as long as the result.
    data: a folder of samples, or an iterable of them. Each is a tensor, a tuple or a mapping by name.
    metric: a metric's name, or a callable that is given one sample's outputs and then its reference outputs,
        as NumPy arrays, and returns their loss. If it has a parameter `inputs`, it gets those too.
    cache: a module that is given no `output` is tuned once, and is found on disk after that.
    options: the flags of `ridgeline tune`, such as budget=30 or shapes={"x": (1, 3, 224, 224)}.
        quiet=True shows only warnings, and `progress` is called with a Progress now and then.

    Ctrl-C stops it, after the study and the best engine so far have been written. An earlier tuned engine at
    `output` is then left as it was.
    """
    job = Job(model, data, output, {**options, "tolerance": tolerance, "metric": metric})
    if job.is_exported and is_cached(cache, output, job.options):
        from ridgeline._cache import tune_once

        assert isinstance(job.model, Path)
        return tune_once(job.model, job.options, job.tuned_engine)
    return job.tuned_engine(job.output, job.run("tune")["study"])


def on_device_of(engine: Engine | StrPath, options: Mapping[str, Any]) -> Mapping[str, Any]:
    device = engine.device if isinstance(engine, Engine) else _core.device_kind_of(engine)
    return {**options, "device": options.get("device") or device}


def refit(
    engine: Engine | StrPath,
    model: Any,
    output: StrPath | None = None,
    *,
    data: Data = None,
    **options: Unpack[RefitOptions],
) -> Engine:
    """Puts new weights of the same architecture under an engine's decisions, and checks its tolerance again.

    It raises NoEligibleRoute, and writes nothing, if the tolerance is missed. The other arguments are as
    `tune` takes them.
    """
    job = Job(model, data, output, on_device_of(engine, options))
    job.run("refit", engine)
    return job.engine()


def compare(
    engine: Engine | StrPath, model: Any, *, data: Data, **options: Unpack[CompareOptions]
) -> dict[str, Any]:
    """What `ridgeline compare --json` prints: each ONNX tensor's error, and as `first`, where it arises."""
    return Job(model, data, None, on_device_of(engine, options)).run("compare", engine)
