"""Writes samples from any iterable as files, so that they need not all fit in memory."""

import functools
import sys
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ridgeline._core import InputError
from ridgeline._jobs import run_job

MOST_SAMPLES = 100_000


def is_torch(value: object, kind: str = "Tensor") -> bool:
    """Whether it is a torch.Tensor, or another `kind` of object of PyTorch's. It imports nothing."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, functools.reduce(getattr, kind.split("."), torch))  # type: ignore[arg-type]


def on_host(tensor: Any) -> np.ndarray:
    if is_torch(tensor):
        tensor = tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor
        return np.asarray(tensor.numpy(force=True))
    if hasattr(tensor, "__dlpack__") and not isinstance(tensor, np.ndarray):
        return np.from_dlpack(tensor, device="cpu")
    return np.asarray(tensor)


def by_name(sample: Any, names: Callable[[], Sequence[str]]) -> Mapping[str, Any]:
    if isinstance(sample, Mapping):
        return sample
    tensors = sample if isinstance(sample, tuple | list) else [sample]
    if len(tensors) != len(names()):
        raise InputError(f"a sample has {len(tensors)} tensors, but the model's inputs are {list(names())}")
    return dict(zip(names(), tensors, strict=True))


def write_samples(samples: Iterable[Any], model: Path | bytes, folder: Path) -> Path:
    """A sample is a tensor, a sequence of them in the order of the model's inputs, or a mapping by name."""
    names = functools.cache(lambda: [port["name"] for port in run_job("inspect", model)["inputs"]])
    folder.mkdir()
    for k, sample in enumerate([samples] if isinstance(samples, Mapping) else samples):
        if k == MOST_SAMPLES:
            raise InputError(f"there are over {MOST_SAMPLES:,} samples. Take some with itertools.islice")
        with zipfile.ZipFile(folder / f"sample_{k:05}.npz", "w") as archive:
            for name, tensor in by_name(sample, names).items():
                if (array := on_host(tensor)).dtype.kind not in "biuf":
                    raise InputError(f"'{name}' of sample {k} is not a tensor of real numbers")
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, array)
    if not any(folder.iterdir()):
        raise InputError("`data` holds no samples")
    return folder
