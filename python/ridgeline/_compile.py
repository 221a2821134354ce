"""Building and tuning."""

import os
import tempfile
from collections.abc import Iterable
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
        self.model = Path(model) if isinstance(model, str | os.PathLike) else here / "model.onnx"
        self.flags = {**options, "output": output or here / "model.engine"}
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

    def engine(self) -> Engine:
        device = str(self.flags.get("device") or "").partition(",")[0]
        engine = Engine(self.flags["output"], device, self.flags.get("threads"))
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
        quiet=True hides the progress.

    Ctrl-C stops it, after the study and the best engine so far have been written.
    """
    job = Job(model, data, output, {**options, "tolerance": tolerance})
    if callable(metric):
        study = tune_with(metric, job.model, job.flags)["study"]
    elif (
        cache
        and is_torch(model, "nn.Module")
        and not (output or options.keys() & {"study", "report", "save_plan"})
    ):
        from ridgeline._cache import tune_once

        study = tune_once(job.model, job.flags, metric)
    else:
        study = command("tune", job.model, {**job.flags, "metric": metric})["study"]
    engine = job.engine()
    engine.study = Study(study)
    engine.study._folder = job.folder
    return engine
