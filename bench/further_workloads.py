"""Five further architectures, and two workloads that are too large for the suites. They are run by name.

Grouped convolutions, video, speech recognition, attention with a learnt bias, and recurrence at batch 1.
Public architectures with seeded weights.
"""

import torch
import torchvision.models as vision
import transformers as hf
from torch import nn

from field_workloads import DecodingStep, Recurrent, decoding, text
from workloads import Workload, images


def conformer() -> nn.Module:
    """Wav2vec2's convolutions over the waveform, and then blocks with relative positions."""
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 8, "num_attention_heads": 8}
    return hf.Wav2Vec2ConformerModel(hf.Wav2Vec2ConformerConfig(**sizes))


def t5_encoder() -> nn.Module:
    """The sizes of Flan-T5-base, whose feed-forward layers are gated."""
    sizes = {"d_model": 768, "d_ff": 2048, "num_layers": 12, "num_heads": 12}
    return hf.T5EncoderModel(hf.T5Config(feed_forward_proj="gated-gelu", **sizes))


def llama_1b_step() -> nn.Module:
    """The sizes of Llama 3.2 1B."""
    sizes = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    return DecodingStep(hf.LlamaForCausalLM(hf.LlamaConfig(tie_word_embeddings=True, **sizes, **heads)))


FURTHER: dict[str, Workload] = {
    "resnext50_b8": (vision.resnext50_32x4d, images(8)),
    "r2plus1d_b1": (vision.video.r2plus1d_18, lambda: {"x": torch.randn(1, 3, 16, 112, 112)}),
    "conformer_b1": (conformer, lambda: {"input_values": torch.randn(1, 80000)}),
    "t5_base_enc_b1": (t5_encoder, lambda: text(1, 512)),
    "llama_1b_step_b1": (llama_1b_step, lambda: decoding(1, 16, 8, 127, 64)),
    "resnet50_b256": (vision.resnet50, images(256)),
    "gru_b1": (lambda: Recurrent(nn.GRU(128, 256, 3), 256), lambda: {"x": torch.randn(500, 1, 128)}),
}
