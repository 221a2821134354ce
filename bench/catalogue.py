#!/usr/bin/env python3
"""Exports a workload as OUT/model.onnx, with samples in OUT/test_data_set_K. The last has its output."""

import argparse
from pathlib import Path

import torch

from field_workloads import FIELD
from further_workloads import FURTHER
from unseen_workloads import UNSEEN
from workloads import WORKLOADS, Workload, load

CATALOGUE = WORKLOADS | FIELD | FURTHER | UNSEEN


def export(workload: Workload, folder: Path, samples: int, dynamo: bool) -> None:
    import onnx
    import onnxruntime

    def save(sample: int, role: str, tensors: dict[str, torch.Tensor]) -> None:
        place = folder / f"test_data_set_{sample}"
        place.mkdir(exist_ok=True)
        for i, (name, tensor) in enumerate(tensors.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(tensor.numpy(), name), place / f"{role}_{i}.pb")

    model, make_inputs = load(workload)
    folder.mkdir(parents=True, exist_ok=True)
    inputs = make_inputs()
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        str(folder / "model.onnx"),  # The older exporter puts large weights beside only a path that is a str.
        input_names=list(inputs),
        output_names=["y"],
        opset_version=18 if dynamo else 17,
        dynamo=dynamo,
        verbose=False,
    )
    for k in range(samples):
        inputs = make_inputs()
        save(k, "input", inputs)
    right = model(*inputs.values())
    save(samples - 1, "output", {"y": right})

    # Exporters have bugs too: onnxscript 0.5.6 mixes up the folded biases of ResNets.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    (got,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    if (torch.from_numpy(got) - right).norm() > 1e-4 * right.norm():
        raise SystemExit(f"{folder.name}: the exported model disagrees with PyTorch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=list(CATALOGUE))
    parser.add_argument("out", type=Path)
    parser.add_argument("--dynamo", action="store_true", help="use PyTorch's newer exporter")
    parser.add_argument("--samples", type=int, default=2)
    args = parser.parse_args()
    with torch.no_grad():
        export(CATALOGUE[args.name], args.out, args.samples, args.dynamo)


if __name__ == "__main__":
    main()
