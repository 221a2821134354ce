"""Two pretrained models, with real samples for them."""

import re
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

Sample = dict[str, np.ndarray]

# The colour photographs in scikit-image's own wheel.
PHOTOGRAPHS = ["astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"]
SIDE = 224
TOKENS = 64


def crops(count: int) -> list[Sample]:
    """Seeded square crops of photographs."""
    from PIL import Image

    photographs = [
        Image.open(str(resources.files("skimage") / "data" / name)).convert("RGB") for name in PHOTOGRAPHS
    ]
    rng = np.random.default_rng(0)
    samples = []
    for _ in range(count):
        photograph = photographs[rng.integers(len(photographs))]
        side = int(min(photograph.size) * rng.uniform(0.4, 1))
        left, top = (int(rng.integers(size - side + 1)) for size in photograph.size)
        pixels = np.asarray(photograph.resize((SIDE, SIDE), box=(left, top, left + side, top + side))) / 255
        image = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        samples.append({"image": np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)})
    return samples


def sentences(count: int) -> list[str]:
    """A seeded choice from the language reference that comes with Python."""
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{40,250}\.(?= )", text)))
    return [str(sentence) for sentence in np.random.default_rng(0).choice(found, count, replace=False)]


def resnet18(model: Path, count: int) -> list[Sample]:
    """timm's ResNet-18."""
    import torch
    import torchvision
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    if not model.exists():
        net = torchvision.models.resnet18().eval()
        net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
        torch.onnx.export(net, (torch.zeros(1, 3, SIDE, SIDE),), model, input_names=["image"], dynamo=False)
    return crops(count)


def minilm(model: Path, count: int) -> list[Sample]:
    """all-MiniLM-L6-v2."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repository = "Xenova/all-MiniLM-L6-v2"
    if not model.exists():
        model.symlink_to(hf_hub_download(repository, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    return [
        {
            "input_ids": np.array([tokens.ids], np.int64),
            "attention_mask": np.array([tokens.attention_mask], np.int64),
            "token_type_ids": np.array([tokens.type_ids], np.int64),
        }
        for tokens in tokenizer.encode_batch(sentences(count))
    ]


MODELS: dict[str, Callable[[Path, int], list[Sample]]] = {"resnet18": resnet18, "minilm": minilm}
