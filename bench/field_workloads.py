"""Twelve more workloads, of the kinds that people deploy and the first ten leave out.

Detection, segmentation, image generation, volumes, long contexts, decoding, speech and recurrence.
Public architectures with seeded weights.
"""

from itertools import pairwise

import torch
import torchvision.models as vision
import transformers as hf
from torch import Tensor, nn
from torch.nn import functional

from workloads import Inputs, Workload, images


def conv(a: int, b: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(a, b, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(b), nn.SiLU()
    )


class CrossStage(nn.Module):
    """Splits the channels, runs bottlenecks on one half, and joins every intermediate result."""

    def __init__(self, a: int, b: int, depth: int, residual: bool) -> None:
        super().__init__()
        half, self.residual = b // 2, residual
        self.first, self.last = conv(a, b), conv((2 + depth) * half, b)
        self.steps = nn.ModuleList(
            nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]) if self.residual else step(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """The layer sizes of YOLOv8-s, up to box distances and class scores."""

    def __init__(self) -> None:
        super().__init__()

        def stage(a: int, b: int, depth: int) -> nn.Module:
            return nn.Sequential(conv(a, b, 3, 2), CrossStage(b, b, depth, True))

        def head(a: int, hidden: int, b: int) -> nn.Module:
            return nn.Sequential(conv(a, hidden, 3), conv(hidden, hidden, 3), nn.Conv2d(hidden, b, 1))

        self.to8 = nn.Sequential(conv(3, 32, 3, 2), stage(32, 64, 1), stage(64, 128, 2))
        self.to16, self.to32 = stage(128, 256, 2), nn.Sequential(stage(256, 512, 1), conv(512, 256))
        self.pooled, self.down8, self.down16 = conv(1024, 512), conv(128, 128, 3, 2), conv(256, 256, 3, 2)
        self.necks = nn.ModuleList(
            CrossStage(a, b, 1, False) for a, b in ((768, 256), (384, 128), (384, 256), (768, 512))
        )
        self.boxes = nn.ModuleList(head(c, 64, 64) for c in (128, 256, 512))
        self.scores = nn.ModuleList(head(c, 128, 80) for c in (128, 256, 512))
        self.register_buffer("bins", torch.arange(16.0).view(1, 1, 16, 1) / 16)

    def forward(self, x: Tensor) -> Tensor:
        p8 = self.to8(x)
        p16 = self.to16(p8)
        pools = [self.to32(p16)]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        p32 = self.pooled(torch.cat(pools, 1))
        p16 = self.necks[0](torch.cat([functional.interpolate(p32, scale_factor=2.0), p16], 1))
        p8 = self.necks[1](torch.cat([functional.interpolate(p16, scale_factor=2.0), p8], 1))
        p16 = self.necks[2](torch.cat([self.down8(p8), p16], 1))
        p32 = self.necks[3](torch.cat([self.down16(p16), p32], 1))
        levels = zip((p8, p16, p32), self.boxes, self.scores, strict=True)
        boxes, scores = torch.cat([torch.cat([b(p), s(p)], 1).flatten(2) for p, b, s in levels], 2).split(
            [64, 80], 1
        )
        distances = (boxes.unflatten(1, (4, 16)).softmax(2) * self.bins).sum(2)
        return torch.cat([distances, scores.sigmoid()], 1)


def normed_conv(a: int, b: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, a, 1e-6), nn.SiLU(), nn.Conv2d(a, b, 3, padding=1))


class NormedBlock(nn.Module):
    def __init__(self, a: int, b: int) -> None:
        super().__init__()
        self.body = nn.Sequential(normed_conv(a, b), normed_conv(b, b))
        self.skip = nn.Identity() if a == b else nn.Conv2d(a, b, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.body(x)


def attend(qkv: Tensor, heads: int) -> Tensor:
    q, k, v = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class PixelAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.GroupNorm(32, width, 1e-6)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.out(attend(self.qkv(self.norm(x).flatten(2).transpose(1, 2)), self.heads))
        return x + mixed.transpose(1, 2).reshape(x.shape)


class VaeDecoder(nn.Module):
    """The layer sizes of Stable Diffusion's decoder."""

    def __init__(self) -> None:
        super().__init__()
        layers = [
            nn.Conv2d(4, 512, 3, padding=1),
            NormedBlock(512, 512),
            PixelAttention(512, 1),
            NormedBlock(512, 512),
        ]
        for a, b in ((512, 512), (512, 512), (512, 256), (256, 128)):
            layers += [NormedBlock(a, b), NormedBlock(b, b), NormedBlock(b, b)]
            if b > 128:
                layers += [nn.Upsample(scale_factor=2.0), nn.Conv2d(b, b, 3, padding=1)]
        self.layers = nn.Sequential(*layers, normed_conv(128, 3))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class ModulatedBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width, 1e-6, elementwise_affine=False)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        shift, scale, gate, shift2, scale2, gate2 = self.modulation(condition)[:, None].chunk(6, 2)
        x = x + gate * self.out(attend(self.qkv(self.norm(x) * (1 + scale) + shift), self.heads))
        return x + gate2 * self.mlp(self.norm(x) * (1 + scale2) + shift2)


class DiffusionTransformer(nn.Module):
    """The layer sizes of DiT-B/2."""

    def __init__(self) -> None:
        super().__init__()
        self.patches, self.last = nn.Conv2d(4, 768, 2, 2), nn.Linear(768, 32)
        self.blocks = nn.ModuleList(ModulatedBlock(768, 12) for _ in range(12))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        for block in self.blocks:
            x = block(x, condition)
        return self.last(x)


class VolumeUNet(nn.Module):
    """A 3-D U-Net with instance norms, as medical segmentation uses."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 320)) -> None:
        super().__init__()

        def block(a: int, b: int, stride: int) -> nn.Module:
            first = [nn.Conv3d(a, b, 3, stride, 1), nn.InstanceNorm3d(b, affine=True), nn.LeakyReLU()]
            return nn.Sequential(
                *first, nn.Conv3d(b, b, 3, 1, 1), nn.InstanceNorm3d(b, affine=True), nn.LeakyReLU()
            )

        pairs = list(pairwise(widths))
        self.first, self.last = block(1, widths[0], 1), nn.Conv3d(widths[0], 3, 1)
        self.down = nn.ModuleList(block(a, b, 2) for a, b in pairs)
        self.grow = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in reversed(pairs))
        self.up = nn.ModuleList(block(2 * a, a, 1) for a, _ in reversed(pairs))

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.first(x)]
        for down in self.down:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        return self.last(x)


class DecodingStep(nn.Module):
    """One token's logits, from a cache that is given as past_0, past_1, ... (keys and values in turn)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, **past: Tensor) -> Tensor:
        cache, parts = hf.DynamicCache(), list(past.values())
        for layer in range(len(parts) // 2):
            cache.update(parts[2 * layer], parts[2 * layer + 1], layer)
        return self.model(input_ids, past_key_values=cache, use_cache=True).logits


def decoding(batch: int, layers: int, heads: int, length: int, width: int) -> Inputs:
    past = {f"past_{k}": torch.randn(batch, heads, length, width) for k in range(2 * layers)}
    return {"input_ids": torch.randint(1000, 30000, (batch, 1)), **past}


class Recurrent(nn.Module):
    def __init__(self, layers: nn.Module, width: int) -> None:
        super().__init__()
        self.layers, self.last = layers, nn.Linear(width, 128)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.layers(x)[0])


def text(batch: int, length: int) -> Inputs:
    return {"input_ids": torch.randint(1000, 30000, (batch, length))}


def segformer_b2() -> nn.Module:
    sizes = {"depths": [3, 4, 6, 3], "hidden_sizes": [64, 128, 320, 512], "decoder_hidden_size": 768}
    return hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=150, **sizes))


def qwen3_06b() -> nn.Module:
    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "head_dim": 128}
    return hf.Qwen3Model(
        hf.Qwen3Config(vocab_size=32000, num_attention_heads=16, num_key_value_heads=8, **sizes)
    )


def smollm_135m_step() -> nn.Module:
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    return DecodingStep(
        hf.LlamaForCausalLM(hf.LlamaConfig(num_attention_heads=9, num_key_value_heads=3, **sizes))
    )


def hifigan() -> nn.Module:
    return hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(normalize_before=False, initializer_range=0.02))


FIELD: dict[str, Workload] = {
    "yolo_s_b1": (Detector, images(1, 640)),
    "segformer_b2_b1": (segformer_b2, lambda: {"pixel_values": torch.randn(1, 3, 512, 512)}),
    "mobilenet_v3_b128": (vision.mobilenet_v3_large, images(128)),
    "dinov2_base_518_b4": (
        lambda: hf.Dinov2Model(hf.Dinov2Config(image_size=518)),
        lambda: {"pixel_values": torch.randn(4, 3, 518, 518)},
    ),
    "vae_decoder_b1": (VaeDecoder, lambda: {"x": torch.randn(1, 4, 64, 64)}),
    "dit_b_b8": (
        DiffusionTransformer,
        lambda: {"x": torch.randn(8, 4, 32, 32), "condition": torch.randn(8, 768)},
    ),
    "unet3d_b1": (VolumeUNet, lambda: {"x": torch.randn(1, 1, 96, 96, 96)}),
    "modernbert_2048_b1": (lambda: hf.ModernBertModel(hf.ModernBertConfig()), lambda: text(1, 2048)),
    "qwen3_06b_2048_b1": (qwen3_06b, lambda: text(1, 2048)),
    "smollm_step_b1": (smollm_135m_step, lambda: decoding(1, 30, 3, 1023, 64)),
    "hifigan_b1": (hifigan, lambda: {"spectrogram": torch.randn(1, 400, 80)}),
    "lstm_b32": (
        lambda: Recurrent(nn.LSTM(256, 512, 2, bidirectional=True), 1024),
        lambda: {"x": torch.randn(200, 32, 256)},
    ),
}
