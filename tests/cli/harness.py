"""What the end-to-end tests share: a way to run the executable, and to write models and samples."""

import json
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Tensors = Mapping[str, np.ndarray]

# A command replaces only a file of the kind that it writes, which it knows by the first bytes.
OLD_ENGINE = "RIDGELINE ENGINE of an earlier run"


@dataclass(frozen=True)
class Result:
    """How one command ended."""

    code: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        """Standard output as one JSON document. The command needs `--json`."""
        return json.loads(self.stdout)


@dataclass(frozen=True)
class Ridgeline:
    """Runs the executable. Arguments may be paths or numbers."""

    path: Path
    env: Mapping[str, str]
    launcher: Sequence[str] = ()

    def under(self, *launcher: str) -> "Ridgeline":
        """The same, started by another program such as `prlimit`."""
        return replace(self, launcher=launcher)

    def __call__(
        self,
        *args: object,
        expect: int | None = 0,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 300,
    ) -> Result:
        """Fails the test unless the exit code is `expect`. None accepts any code."""
        with self.start(*args, cwd=cwd, env=env) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                process.kill()
        if expect is not None and process.returncode != expect:
            command = " ".join(map(str, args))
            raise AssertionError(f"ridgeline {command}: exit {process.returncode}, not {expect}\n{stderr}")
        return Result(process.returncode, stdout, stderr)

    def start(
        self, *args: object, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[str]:
        """Starts a command with both outputs piped, for a test that acts while it runs."""
        return subprocess.Popen(
            [*self.launcher, self.path, *map(str, args)],
            cwd=cwd,
            env={**os.environ, **self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="surrogateescape",
        )


def save_model(
    path: Path,
    nodes: Sequence[onnx.NodeProto],
    inputs: Tensors | Sequence[onnx.ValueInfoProto],
    outputs: Sequence[str | onnx.ValueInfoProto],
    weights: Tensors | None = None,
    opset: int = 17,
) -> Path:
    """Writes a model. Example arrays may stand for its inputs; outputs given by name are inferred."""
    if isinstance(inputs, Mapping):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ]
    graph = helper.make_graph(
        nodes,
        path.stem,
        inputs,
        [helper.make_empty_tensor_value_info(y) if isinstance(y, str) else y for y in outputs],
        [numpy_helper.from_array(np.asarray(w), name) for name, w in (weights or {}).items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in {n.domain for n in nodes} - {""})
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    del model.graph.value_info[:]
    for output in model.graph.output:  # onnx infers nothing for other domains, nor always for its own
        output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def open_sizes(model: Path, is_open: Callable[[int], bool] = lambda _: True) -> None:
    """Gives some dimensions of each input a name of their own in place of their size."""
    proto = onnx.load(model)
    for port in proto.graph.input:
        for axis, size in enumerate(port.type.tensor_type.shape.dim):
            if is_open(axis):
                size.dim_param = f"{port.name}_{axis}"
    for port in proto.graph.output:
        port.type.tensor_type.ClearField("shape")
    onnx.save(proto, model)


def save_samples(folder: Path, samples: Iterable[Tensors]) -> Path:
    """Writes FOLDER/sample_K.npz. A sample that holds the model's outputs too is its own reference."""
    folder.mkdir(parents=True, exist_ok=True)
    for k, sample in enumerate(samples):
        np.savez(folder / f"sample_{k}.npz", **sample)
    return folder


def load_outputs(out: Path, sample: str = "sample_0") -> list[np.ndarray]:
    """Reads what `ridgeline run --out OUT` wrote for one sample, in the model's order."""
    count = len(list((out / sample).glob("output_*.npy")))
    assert count > 0, f"no outputs in {out / sample}"
    return [np.load(out / sample / f"output_{i}.npy") for i in range(count)]


def reference_outputs(model: Path, inputs: Tensors) -> list[np.ndarray]:
    """The right values: ONNX Runtime's, with its graph rewrites off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # what goes wrong is raised
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, dict(inputs))


def rel_l2(got: np.ndarray, want: np.ndarray) -> float:
    """|got - want| / |want| in the 2-norm. NaN, which fails any `<=`, if `got` holds one."""
    assert got.shape == want.shape
    error = np.linalg.norm(got.astype(np.float64) - want.astype(np.float64))
    return 0.0 if error == 0 else float(error / np.linalg.norm(want.astype(np.float64)))
