"""Sends arrays to a model that Triton serves, over HTTP.

triton_client.py http://127.0.0.1:8000/v2/models/NAME SAMPLE.npz
"""

import json
import sys
import urllib.request
from collections.abc import Mapping

import numpy as np


def type_name(array: np.ndarray) -> str:
    return str(array.dtype).upper().replace("FLOAT", "FP")


def infer(model_url: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    inputs = [
        {"name": name, "shape": x.shape, "datatype": type_name(x), "data": x.ravel().tolist()}
        for name, x in arrays.items()
    ]
    with urllib.request.urlopen(f"{model_url}/infer", json.dumps({"inputs": inputs}).encode()) as response:
        return {y["name"]: np.reshape(y["data"], y["shape"]) for y in json.load(response)["outputs"]}


if __name__ == "__main__":
    for name, output in infer(sys.argv[1], np.load(sys.argv[2])).items():
        print(f"{name}: {output.shape}")
