"""What Triton's Python back end calls.

Tensors pass by DLPack, since the back end's own conversions are wrong under NumPy 2.
"""

import importlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ridgeline._core import Error, InputError, load_plugin
from ridgeline._engine import Engine
from ridgeline.triton._batches import Arrays, run_together

ENGINE_FILE = "model.engine"
PLUGIN_FOLDER = "plugins"


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.triton = importlib.import_module("triton_python_backend_utils")  # Only the server has it.
        config = json.loads(args["model_config"])
        self.is_batched = config["max_batch_size"] > 0
        on_gpu = args["model_instance_kind"] == "GPU"
        threads = int(config.get("parameters", {}).get("threads", {}).get("string_value", 0))
        copies = sum(group["count"] for group in config["instance_group"])
        if not threads and not on_gpu and copies > 1:
            threads = max(1, len(os.sched_getaffinity(0)) // copies)
        folder = Path(args["model_repository"], args["model_version"])
        for library in sorted(folder.glob(f"{PLUGIN_FOLDER}/*")):
            load_plugin(library)
        self.engine = Engine(
            folder / ENGINE_FILE,
            f"cuda:{args['model_instance_device_id']}" if on_gpu else "cpu",
            threads,
        )

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        inputs = [self.inputs_of(request) for request in requests]
        # Padding would change most models' answers, so only requests of one shape share a call.
        groups = defaultdict(list)
        for index, arrays in enumerate(inputs):
            groups[tuple(x.shape[1:] for x in arrays) if self.is_batched else index].append(index)
        responses: dict[int, Any] = {}
        for indices in groups.values():
            responses.update(zip(indices, self.answer([inputs[i] for i in indices]), strict=True))
        return [responses[index] for index in range(len(requests))]

    def inputs_of(self, request: Any) -> Arrays:
        """Triton has no scalars, so a port of one dimension too few has gained a last one of size 1."""
        arrays = []
        for port in self.engine.inputs:
            array = np.from_dlpack(self.triton.get_input_tensor_by_name(request, port.name))
            arrays.append(array.reshape(array.shape[: len(port.shape)]))
        return arrays

    def answer(self, requests: Sequence[Arrays]) -> list[Any]:
        try:
            return [self.response_of(outputs) for outputs in run_together(self.engine, requests)]
        except Error as error:
            if len(requests) > 1:  # A bad request must not fail the others.
                return [self.answer([inputs])[0] for inputs in requests]
            kinds = self.triton.TritonError
            code = kinds.INVALID_ARG if isinstance(error, InputError) else kinds.INTERNAL
            return [self.triton.InferenceResponse(error=kinds(str(error), code))]

    def response_of(self, outputs: Arrays) -> Any:
        least_rank = 2 if self.is_batched else 1
        tensors = [
            self.triton.Tensor.from_dlpack(port.name, y if y.ndim >= least_rank else y.reshape(*y.shape, 1))
            for port, y in zip(self.engine.outputs, outputs, strict=True)
        ]
        return self.triton.InferenceResponse(tensors)
