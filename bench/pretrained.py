"""Pretrained models, with real samples for them."""

import re
from collections.abc import Callable
from functools import partial
from importlib import resources
from pathlib import Path
from pydoc_data.topics import topics
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

Sample = dict[str, np.ndarray]

# The colour photographs in scikit-image's own wheel.
PHOTOGRAPHS = ["astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"]
SIDE = 224
PATCH_SIDE = 96
TOKENS = 64
MOST_WORDS = 60


def photographs() -> list["Image"]:
    from PIL import Image

    folder = resources.files("skimage") / "data"
    return [Image.open(str(folder / name)).convert("RGB") for name in PHOTOGRAPHS]


def normalised(picture: "Image") -> Sample:
    image = (np.asarray(picture) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"image": np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)}


def crops(count: int) -> list[Sample]:
    """Seeded square crops of photographs, each of a large part of one."""
    whole, rng = photographs(), np.random.default_rng(0)
    samples = []
    for _ in range(count):
        photograph = whole[rng.integers(len(whole))]
        side = int(min(photograph.size) * rng.uniform(0.4, 1))
        left, top = (int(rng.integers(size - side + 1)) for size in photograph.size)
        samples.append(normalised(photograph.resize((SIDE, SIDE), box=(left, top, left + side, top + side))))
    return samples


def patches(count: int) -> list[Sample]:
    """Seeded small crops at the photographs' own scale. They vary more: some show only sky."""
    whole, rng = photographs(), np.random.default_rng(0)
    samples = []
    for _ in range(count):
        photograph = whole[rng.integers(len(whole))]
        left, top = (int(rng.integers(size - PATCH_SIDE + 1)) for size in photograph.size)
        samples.append(normalised(photograph.crop((left, top, left + PATCH_SIDE, top + PATCH_SIDE))))
    return samples


def sentences(count: int) -> list[str]:
    """A seeded choice from the language reference that comes with Python."""
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{40,250}\.(?= )", text)))
    return [str(sentence) for sentence in np.random.default_rng(0).choice(found, count, replace=False)]


def phrases(count: int) -> list[str]:
    """Seeded runs of 1 to 60 words from the same text."""
    words, rng = re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values())), np.random.default_rng(0)
    starts, lengths = (
        rng.integers(len(words) - MOST_WORDS, size=count),
        rng.integers(1, MOST_WORDS + 1, count),
    )
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]


def resnet18(model: Path, count: int, source: Callable[[int], list[Sample]] = crops) -> list[Sample]:
    """timm's ResNet-18."""
    import torch
    import torchvision
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    samples = source(count)
    if not model.exists():
        net = torchvision.models.resnet18().eval()
        net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
        example = torch.from_numpy(samples[0]["image"])
        torch.onnx.export(net, (example,), model, input_names=["image"], dynamo=False)
    return samples


def minilm(model: Path, count: int, source: Callable[[int], list[str]] = sentences) -> list[Sample]:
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
        for tokens in tokenizer.encode_batch(source(count))
    ]


def transformer(kind: str, repository: str, model: Path, count: int) -> list[Sample]:
    """One of Hugging Face's, with its first output. A text runs on, so none is padded."""
    import torch
    import transformers

    from workloads import FirstOutput

    if kind == "AutoModelForImageClassification":
        samples = [{"pixel_values": crop["image"]} for crop in crops(count)]
    else:
        tokenizer, texts = transformers.AutoTokenizer.from_pretrained(repository), sentences(2 * count + 8)
        rows = [
            tokenizer(" ".join(texts[2 * k : 2 * k + 8]), truncation=True, max_length=TOKENS)
            for k in range(count)
        ]
        samples = [{name: np.array([row[name]]) for name in ("input_ids", "attention_mask")} for row in rows]
    if not model.exists():
        net = getattr(transformers, kind).from_pretrained(repository, dtype="float32")
        net.config.use_cache = False
        names, example = list(samples[0]), tuple(map(torch.from_numpy, samples[0].values()))
        torch.onnx.export(FirstOutput(net, names).eval(), example, model, input_names=names, dynamo=False)
    return samples


def fixing_flags(sample: Sample) -> list[str]:
    """Make an engine for this sample's shapes alone, whatever sizes the model leaves open."""
    return [f"--shape={name}:{'x'.join(map(str, x.shape))}" for name, x in sample.items()]


MODELS: dict[str, Callable[[Path, int], list[Sample]]] = {
    "resnet18": resnet18,
    "minilm": minilm,
    "distilbert": partial(transformer, "AutoModel", "distilbert/distilbert-base-uncased"),
    "distilgpt2": partial(transformer, "AutoModelForCausalLM", "distilbert/distilgpt2"),
    "vit_base": partial(transformer, "AutoModelForImageClassification", "google/vit-base-patch16-224"),
    "mpnet": partial(transformer, "AutoModel", "sentence-transformers/all-mpnet-base-v2"),
}
