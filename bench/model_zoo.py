#!/usr/bin/env python3
"""model_zoo.py NAME EXPORTER WEIGHTS FOLDER exports a model, and samples with ONNX Runtime's outputs."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pretrained import Sample, crops, sentences

SAMPLES = 17
TOKENS = 32
PAST = 24

Loader = Callable[[str, str], Any]


@dataclass
class Subject:
    """`call` takes a sample's tensors in order, and gives the outputs."""

    net: Any
    call: Callable[..., Any]
    samples: list[Sample]


def pretrained(kind: str, repository: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(repository, dtype="float32").eval()


def seeded(kind: str, repository: str) -> Any:
    """The same architecture, for which only the repository's small files are needed."""
    import torch
    import transformers

    from workloads import condition, images

    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(repository)
    config.use_pretrained_backbone = False
    net = getattr(transformers, kind).from_config(config, dtype=torch.float32).eval()
    condition(net, images(1))
    return net


def tokens(repository: str, length: int, padded: bool = True) -> list[Sample]:
    """Without padding, a sample runs on into the next sentences."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(repository)
    texts = sentences(SAMPLES + 8)
    rows = [texts[k] if padded else " ".join(texts[k : k + 8]) for k in range(SAMPLES)]
    batch = tokenizer(rows, padding="max_length" if padded else False, truncation=True, max_length=length)
    return [
        {name: np.array([batch[name][k]]) for name in ("input_ids", "attention_mask")} for k in range(SAMPLES)
    ]


def sounds() -> list[np.ndarray]:
    """Two seconds each of gliding harmonics over noise, at 16 kHz."""
    rng, time = np.random.default_rng(0), np.arange(32000) / 16000
    waves = []
    for _ in range(SAMPLES):
        phase = 2 * np.pi * rng.uniform(90, 250) * (time + rng.uniform(-0.1, 0.1) * time**2)
        voice = sum(rng.random() / k * np.sin(k * phase) for k in range(1, 12))
        waves.append(
            (voice * np.sin(rng.uniform(5, 12) * time) ** 2 + 0.02 * rng.standard_normal(len(time))).astype(
                np.float32
            )
        )
    return waves


def vision(kind: str, repository: str, outputs: list[str], load: Loader) -> Subject:
    net = load(kind, repository)
    return Subject(net, lambda image: tuple(net(image)[name] for name in outputs), crops(SAMPLES))


def text(kind: str, repository: str, load: Loader) -> Subject:
    net = load(kind, repository)
    return Subject(net, lambda ids, mask: net(ids, attention_mask=mask)[0], tokens(repository, TOKENS))


def distilgpt2(load: Loader) -> Subject:
    """One step of decoding, which reads and extends the cache."""
    import torch
    from transformers import DynamicCache

    repository = "distilbert/distilgpt2"
    net = load("AutoModelForCausalLM", repository)

    def flat(cache: Any) -> list[Any]:
        return [part for layer in cache.layers for part in (layer.keys, layer.values)]

    def step(ids: Any, mask: Any, *past: Any) -> tuple[Any, ...]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = net(ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return (result.logits, *flat(result.past_key_values))

    samples = []
    for sample in tokens(repository, PAST + 1, padded=False):
        past = flat(net(torch.from_numpy(sample["input_ids"][:, :PAST]), use_cache=True).past_key_values)
        parts = {f"past_{k}": part.numpy() for k, part in enumerate(past)}
        samples.append({**sample, "input_ids": sample["input_ids"][:, PAST:], **parts})
    return Subject(net, step, samples)


def t5(load: Loader) -> Subject:
    repository = "google-t5/t5-small"
    net = load("AutoModelForSeq2SeqLM", repository)
    samples = [
        {**s, "decoder_ids": np.pad(s["input_ids"][:, :7], [(0, 0), (1, 0)])}
        for s in tokens(repository, TOKENS)
    ]
    return Subject(net, lambda ids, mask, decoded: net(ids, mask, decoded, use_cache=False).logits, samples)


def whisper(load: Loader, decoder: bool) -> Subject:
    import torch
    from transformers import AutoFeatureExtractor

    repository = "openai/whisper-tiny"
    net = load("AutoModelForSpeechSeq2Seq", repository)
    extractor = AutoFeatureExtractor.from_pretrained(repository)
    features = [extractor(wave, sampling_rate=16000, return_tensors="np").input_features for wave in sounds()]
    if not decoder:
        return Subject(
            net.model.encoder, lambda mel: net.model.encoder(mel)[0], [{"mel": mel} for mel in features]
        )
    samples = [
        {"input_ids": words["input_ids"], "encoded": net.model.encoder(torch.from_numpy(mel))[0].numpy()}
        for words, mel in zip(tokens(repository, 12, padded=False), features, strict=True)
    ]

    def decode(ids: Any, encoded: Any) -> Any:
        return net.proj_out(net.model.decoder(ids, torch.ones_like(ids), encoded, use_cache=False)[0])

    return Subject(net, decode, samples)


def wav2vec2(load: Loader) -> Subject:
    net = load("AutoModelForCTC", "facebook/wav2vec2-base-960h")
    return Subject(
        net, lambda wave: net(wave).logits, [{"wave": (wave / wave.std())[None]} for wave in sounds()]
    )


ZOO: dict[str, Callable[[Loader], Subject]] = {
    "resnet50": partial(vision, "AutoModelForImageClassification", "microsoft/resnet-50", ["logits"]),
    "vit": partial(vision, "AutoModelForImageClassification", "google/vit-base-patch16-224", ["logits"]),
    "dinov2": partial(vision, "AutoModel", "facebook/dinov2-small", ["last_hidden_state"]),
    "detr": partial(
        vision, "AutoModelForObjectDetection", "facebook/detr-resnet-50", ["logits", "pred_boxes"]
    ),
    "distilbert": partial(text, "AutoModel", "distilbert/distilbert-base-uncased"),
    "cross_encoder": partial(
        text, "AutoModelForSequenceClassification", "cross-encoder/ms-marco-MiniLM-L6-v2"
    ),
    "distilgpt2": distilgpt2,
    "t5": t5,
    "whisper_encoder": partial(whisper, decoder=False),
    "whisper_decoder": partial(whisper, decoder=True),
    "wav2vec2": wav2vec2,
}
EXPORTERS = ["torchscript", "dynamo"]
WEIGHTS: dict[str, Loader] = {"pretrained": pretrained, "seeded": seeded}


def export(name: str, exporter: str, weights: str, folder: Path) -> None:
    """Writes FOLDER/model.onnx, FOLDER/held_out and, last, FOLDER/tuning."""
    import onnxruntime
    import torch

    torch.set_grad_enabled(False)
    subject = ZOO[name](WEIGHTS[weights])

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.net = subject.net

        def forward(self, *inputs: torch.Tensor) -> Any:
            return subject.call(*inputs)

    model, first = folder / "model.onnx", subject.samples[0]
    example = tuple(torch.from_numpy(np.ascontiguousarray(x)) for x in first.values())
    dynamo = exporter == "dynamo"
    opset = None if dynamo else 17
    torch.onnx.export(
        Wrapper().eval(),
        example,
        model,
        input_names=list(first),
        dynamo=dynamo,
        opset_version=opset,
        verbose=False,
    )
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    for k, sample in enumerate(subject.samples):
        inputs = {port.name: sample[port.name] for port in session.get_inputs()}
        outputs = zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True)
        part = folder / ("partial" if k > 0 else "held_out")
        part.mkdir(exist_ok=True)
        np.savez(part / f"{k}.npz", allow_pickle=False, **inputs, **dict(outputs))
    (folder / "partial").rename(folder / "tuning")


if __name__ == "__main__":
    export(sys.argv[1], sys.argv[2], sys.argv[3], Path(sys.argv[4]))
