"""Exports workloads in the background, on the CPU alone."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from processes import StepError, started, tail

TUNING_SAMPLES = 8


@dataclass(frozen=True)
class Workload:
    """An exported model. The tuner's samples lie beside it, and one more is kept apart."""

    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def held_out(self) -> Path:
        return self.folder.with_name("held_out")

    def held_out_tensors(self, role: str) -> dict[str, np.ndarray]:
        """`role` is "input" or "output"."""
        protos = [onnx.load_tensor(file) for file in sorted(self.held_out.glob(f"*/{role}_*.pb"))]
        return {proto.name: onnx.numpy_helper.to_array(proto) for proto in protos}

    def loss(self, output: np.ndarray) -> float:
        """The rel-l2 error of an output for the held-out sample, against PyTorch's in FP32."""
        (reference,) = (y.astype(np.float64) for y in self.held_out_tensors("output").values())
        if output.shape != reference.shape:
            raise StepError(f"the output has shape {output.shape}, not {reference.shape}")
        return float(np.linalg.norm(output - reference) / np.linalg.norm(reference))


def export(name: str, work: Path, threads: int, abandon: threading.Event) -> Workload:
    """Writes WORK/NAME/{samples,held_out}, unless an earlier run did."""
    workload = Workload(work / name / "samples")
    if workload.folder.exists():
        return workload
    shutil.rmtree(work / name, ignore_errors=True)
    workload.held_out.mkdir(parents=True)
    script, log = Path(__file__).with_name("catalogue.py"), work / name / "export.log"
    exported = work / name / "unfinished"
    command = [sys.executable, script, name, exported, "--samples", TUNING_SAMPLES + 1]
    with started(command, log, {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": str(threads)}) as process:
        while process.poll() is None:
            if abandon.wait(0.1):
                raise StepError("export: abandoned")
    if process.returncode != 0:
        raise StepError(f"export: exit {process.returncode}; {tail(log)}")
    (exported / f"test_data_set_{TUNING_SAMPLES}").rename(workload.held_out / "test_data_set_0")
    exported.rename(workload.folder)
    return workload


@contextlib.contextmanager
def exporting(names: Sequence[str], work: Path) -> Iterator[dict[str, Future[Workload]]]:
    """Exports side by side, in order. What is unfinished at the end of the block is abandoned."""
    cores = len(os.sched_getaffinity(0))
    jobs = max(1, min(len(names), cores // 2))
    abandon, pool = threading.Event(), ThreadPoolExecutor(jobs)
    try:
        yield {name: pool.submit(export, name, work, cores // jobs, abandon) for name in names}
    finally:
        abandon.set()
        pool.shutdown(cancel_futures=True)
