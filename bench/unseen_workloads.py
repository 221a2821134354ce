"""Eight architectures that were chosen after the kernels were written, of families that the others lack.

Branching convolutions, grid attention, a detector with a decoder, recommendation, super-resolution, a
language model with parallel blocks, an audio codec and an MLP-Mixer. Public architectures, seeded weights.
"""

from itertools import pairwise

import torch
import torchvision.models as vision
import transformers as hf
from torch import Tensor, nn
from torch.nn import functional

from field_workloads import text
from workloads import Inputs, Workload, images


def mlp(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())))


class Recommender(nn.Module):
    """The layer sizes of DLRM, with smaller tables."""

    def __init__(self, tables: int = 26, width: int = 128) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(10000, width) for _ in range(tables))
        rows, columns = torch.tril_indices(tables + 1, tables + 1, -1)
        self.register_buffer("pairs", rows * (tables + 1) + columns)
        self.bottom, self.top = mlp(13, 512, 256, width), mlp(width + len(rows), 1024, 1024, 512, 256)
        self.last = nn.Linear(256, 1)

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        own = self.bottom(dense)
        features = torch.stack([own, *(table(ids[:, i]) for i, table in enumerate(self.tables))], 1)
        dots = (features @ features.transpose(1, 2)).flatten(1)[:, self.pairs]
        return self.last(self.top(torch.cat([own, dots], 1))).sigmoid()


class DenseBlock(nn.Module):
    def __init__(self, width: int = 64, growth: int = 32) -> None:
        super().__init__()
        self.steps = nn.ModuleList(nn.Conv2d(width + i * growth, growth, 3, padding=1) for i in range(4))
        self.last = nn.Conv2d(width + 4 * growth, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for step in self.steps:
            parts.append(functional.leaky_relu(step(torch.cat(parts, 1)), 0.2))
        return x + 0.2 * self.last(torch.cat(parts, 1))


class Enlarger(nn.Module):
    """The layer sizes of Real-ESRGAN with six blocks, which enlarges four times."""

    def __init__(self) -> None:
        super().__init__()

        def conv(a: int = 64, b: int = 64) -> nn.Module:
            return nn.Conv2d(a, b, 3, padding=1)

        self.first, self.trunk = conv(3), conv()
        self.blocks = nn.ModuleList(nn.Sequential(*(DenseBlock() for _ in range(3))) for _ in range(6))
        doubling = [
            layer for _ in range(2) for layer in (nn.Upsample(scale_factor=2.0), conv(), nn.LeakyReLU(0.2))
        ]
        self.last = nn.Sequential(*doubling, conv(), nn.LeakyReLU(0.2), conv(64, 3))

    def forward(self, x: Tensor) -> Tensor:
        x = first = self.first(x)
        for block in self.blocks:
            x = x + 0.2 * block(x)
        return self.last(first + self.trunk(x))


class MixerBlock(nn.Module):
    def __init__(self, tokens: int = 196, width: int = 768) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.across = nn.Sequential(nn.Linear(tokens, width // 2), nn.GELU(), nn.Linear(width // 2, tokens))
        self.within = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.across(self.norms[0](x).transpose(1, 2)).transpose(1, 2)
        return x + self.within(self.norms[1](x))


class Mixer(nn.Module):
    """The layer sizes of Mixer-B/16."""

    def __init__(self) -> None:
        super().__init__()
        self.patches, self.last = nn.Conv2d(3, 768, 16, 16), nn.Linear(768, 1000)
        self.blocks = nn.Sequential(*(MixerBlock() for _ in range(12)), nn.LayerNorm(768))

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.blocks(self.patches(x).flatten(2).transpose(1, 2)).mean(1))


class SetDetector(nn.Module):
    """The layer sizes of DETR, with learnt positions."""

    def __init__(self, cells: int, width: int = 256) -> None:
        super().__init__()
        self.backbone = nn.Sequential(*list(vision.resnet50().children())[:-2], nn.Conv2d(2048, width, 1))
        self.positions, self.queries = (nn.Parameter(torch.randn(count, 1, width)) for count in (cells, 100))
        self.transformer, self.last = nn.Transformer(width, 8, 6, 6, 2048), nn.Linear(width, 96)

    def forward(self, x: Tensor) -> Tensor:
        cells = self.backbone(x).flatten(2).permute(2, 0, 1) + self.positions
        return self.last(self.transformer(cells, self.queries.expand(-1, x.shape[0], -1)))


def codec_decoder() -> nn.Module:
    """The layer sizes of EnCodec's decoder at 24 kHz."""

    class Residual(nn.Module):
        def __init__(self, width: int) -> None:
            super().__init__()
            narrow = nn.Conv1d(width, width // 2, 3, padding=1, padding_mode="reflect")
            self.body = nn.Sequential(nn.ELU(), narrow, nn.ELU(), nn.Conv1d(width // 2, width, 1))
            self.skip = nn.Conv1d(width, width, 1)

        def forward(self, x: Tensor) -> Tensor:
            return self.skip(x) + self.body(x)

    class OverTime(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm = nn.LSTM(512, 512, 2)

        def forward(self, x: Tensor) -> Tensor:
            return x + self.lstm(x.permute(2, 0, 1))[0].permute(1, 2, 0)

    layers: list[nn.Module] = [nn.Conv1d(128, 512, 7, padding=3, padding_mode="reflect"), OverTime()]
    for (a, b), ratio in zip(pairwise((512, 256, 128, 64, 32)), (8, 5, 4, 2), strict=True):
        layers += [nn.ELU(), nn.ConvTranspose1d(a, b, 2 * ratio, ratio, ratio // 2), Residual(b)]
    return nn.Sequential(*layers, nn.ELU(), nn.Conv1d(32, 1, 7, padding=3, padding_mode="reflect"))


def pythia_160m() -> nn.Module:
    sizes = {
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
    }
    return hf.GPTNeoXModel(hf.GPTNeoXConfig(vocab_size=32000, **sizes))


def clicks(batch: int) -> Inputs:
    return {"dense": torch.randn(batch, 13), "ids": torch.randint(0, 10000, (batch, 26))}


UNSEEN: dict[str, Workload] = {
    "inception_v3_b16": (lambda: vision.inception_v3(aux_logits=False, init_weights=False), images(16, 299)),
    "maxvit_t_b8": (vision.maxvit_t, images(8)),
    "detr_b1": (lambda: SetDetector(25 * 25), images(1, 800)),
    "dlrm_b2048": (Recommender, lambda: clicks(2048)),
    "esrgan_b1": (Enlarger, images(1, 128)),
    "pythia_160m_b4": (pythia_160m, lambda: text(4, 512)),
    "encodec_decoder_b1": (codec_decoder, lambda: {"input": torch.randn(1, 128, 375)}),
    "mixer_b16_b8": (Mixer, images(8)),
}
