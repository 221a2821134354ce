"""The models of the traffic's jobs. PyTorch is imported only to make one, since a server does without it."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

ENCODER_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
LEAST_SCORE, MOST_BOXES = 0.05, 100
# Of DistilGPT-2.
LAYERS, HEADS, WIDTH = 6, 12, 64
PAST = [f"past_key_values.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
DECODER_INPUTS = ["input_ids", "attention_mask", "position_ids", *PAST]


def published(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def seeded_encoder() -> Any:
    from workloads import WORKLOADS, FirstOutput, load

    return FirstOutput(load(WORKLOADS["minilm_b1"])[0].model, ENCODER_INPUTS).eval()


def export_encoder(model: Any, path: Path) -> None:
    import torch

    ids = torch.randint(999, (2, 8))
    mask = (torch.arange(8) < torch.tensor([[8], [5]])).long()
    axes = {name: {0: "batch", 1: "length"} for name in ENCODER_INPUTS}
    torch.onnx.export(
        model,
        (ids, mask, torch.zeros_like(ids)),
        path,
        input_names=ENCODER_INPUTS,
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def decoder(trained: bool) -> Any:
    """One step, which takes its cache and gives it back longer."""
    import torch
    import transformers as hf

    class Step(torch.nn.Module):
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids: Any, attention_mask: Any, position_ids: Any, *past: Any) -> Any:
            cache = hf.DynamicCache()
            for layer in range(LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            out = self.model(
                input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache
            )
            return out.logits, *(
                x for layer in out.past_key_values.layers for x in (layer.keys, layer.values)
            )

    torch.manual_seed(0)
    if trained:
        return Step(hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")).eval()
    return Step(hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=LAYERS))).eval()


def export_decoder(step: Any, path: Path) -> None:
    import torch

    past = [torch.randn(1, HEADS, 5, WIDTH) for _ in PAST]
    torch.onnx.export(
        step,
        (torch.randint(999, (1, 3)), torch.ones(1, 8, dtype=torch.long), torch.arange(5, 8)[None], *past),
        path,
        input_names=DECODER_INPUTS,
        output_names=["logits", *(name.replace("past_key_values", "present") for name in PAST)],
        dynamic_shapes=({1: "new"}, {1: "total"}, {1: "new"}, ({2: "past"},) * len(PAST)),
        opset_version=18,
        external_data=False,
        verbose=False,
    )


def quantise(source: Path, path: Path, bits: int) -> None:
    """By ONNX Runtime's own tools, which see only MatMul nodes whose weights are initializers."""
    from onnxruntime.quantization import matmul_nbits_quantizer, quantize_dynamic

    model, nodes = onnx.load(source), []
    weights = {w.name: w for w in model.graph.initializer}
    for n in model.graph.node:
        if n.op_type == "Transpose" and n.input[0] in weights:
            turned = onnx.numpy_helper.to_array(weights[n.input[0]]).T.copy()
            model.graph.initializer.append(onnx.numpy_helper.from_array(turned, n.output[0]))
        elif n.op_type == "Gemm" and not any(a.name == "transB" and a.i for a in n.attribute):
            nodes.append(onnx.helper.make_node("MatMul", n.input[:2], [f"{n.name}_product"], n.name))
            nodes.append(
                onnx.helper.make_node("Add", [f"{n.name}_product", n.input[2]], n.output, f"{n.name}_bias")
            )
        else:
            nodes.append(onnx.NodeProto.FromString(n.SerializeToString()))
    del model.graph.node[:], model.graph.value_info[:]
    model.graph.node.extend(nodes)
    if bits == 8:
        quantize_dynamic(model, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
    else:
        tool = matmul_nbits_quantizer.MatMulNBitsQuantizer(
            model, block_size=32, is_symmetric=True, accuracy_level=4
        )
        tool.process()
        tool.model.save_model_to_file(str(path))


def photographs() -> np.ndarray:
    """Smooth noise."""
    import torch

    torch.manual_seed(0)
    return np.array(torch.nn.functional.interpolate(torch.rand(24, 3, 20, 20), size=320, mode="bilinear"))


def detector() -> Any:
    """SSDlite with seeded weights, with its thresholds and non-maximum suppression."""
    import torch
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    images = torch.from_numpy(photographs())
    model = ssdlite320_mobilenet_v3_large(
        weights_backbone=None, score_thresh=LEAST_SCORE, detections_per_img=MOST_BOXES
    )
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = None
    with torch.no_grad():
        model.head(list(model.backbone(images[:8] * 2 - 1).values()))
    return model.eval()


def export_detector(model: Any, path: Path) -> None:
    import torch

    images = torch.from_numpy(photographs()[:1])
    torch.onnx.export(model, (images,), path, input_names=["images"], opset_version=17, dynamo=False)
