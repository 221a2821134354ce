"""The names of the workloads and jobs. Their definitions import PyTorch, which takes seconds."""

TEN = [
    "resnet18_b1",
    "resnet50_b32",
    "efficientnet_b0_b8",
    "convnext_tiny_b8",
    "deeplabv3_mnv3_b1",
    "vit_base_b8",
    "minilm_b1",
    "bert_base_b32",
    "gpt2_b1",
    "whisper_base_enc_b1",
]
SPARE = ["swin_tiny_b8", "smollm_135m_b1"]
TWELVE = [
    "yolo_s_b1",
    "segformer_b2_b1",
    "mobilenet_v3_b128",
    "dinov2_base_518_b4",
    "vae_decoder_b1",
    "dit_b_b8",
    "unet3d_b1",
    "modernbert_2048_b1",
    "qwen3_06b_2048_b1",
    "smollm_step_b1",
    "hifigan_b1",
    "lstm_b32",
]
FURTHER = [
    "resnext50_b8",
    "r2plus1d_b1",
    "conformer_b1",
    "t5_base_enc_b1",
    "llama_1b_step_b1",
    "resnet50_b256",
    "gru_b1",
]
EIGHT = [
    "inception_v3_b16",
    "maxvit_t_b8",
    "detr_b1",
    "dlrm_b2048",
    "esrgan_b1",
    "pythia_160m_b4",
    "encodec_decoder_b1",
    "mixer_b16_b8",
]
JOBS = ["queries", "batches", "generate", "detect", "speak", "queries_int8", "generate_int8", "generate_int4"]
# The others are ONNX files for which PyTorch has no model.
GPU_JOBS = JOBS[:4]

NAMES = [*TEN, *SPARE, *TWELVE, *FURTHER, *EIGHT, *JOBS]


def suites(device: str) -> dict[str, list[str]]:
    if device == "cuda":
        return {"ten": TEN, "twelve": TWELVE, "eight": EIGHT, "traffic": GPU_JOBS}
    return {"ten": TEN, "twelve": TWELVE, "traffic": JOBS}
