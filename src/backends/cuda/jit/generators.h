#pragma once

#include "backends/cuda/jit/recipe.h"

namespace ridgeline::cuda {

/// Depthwise convolution with its channels last: straight from global memory, and from a patch in shared
/// memory.
extern const Generator depthwise_generator;
extern const Generator depthwise_patch_generator;
/// All steps of a recurrent layer in one launch.
extern const Generator recurrent_generator;
/// Matmuls and 1x1 convolutions of few rows.
extern const Generator skinny_generator;
/// Matmuls and convolutions on tensor cores, with their whole epilogue: a persistent kernel for Hopper, one
/// that starts sooner, and that one for other GPUs.
extern const Generator tma_generator;
extern const Generator wgmma_generator;
extern const Generator mma_generator;
/// The persistent kernel, for a convolution whose taps share one patch of the image.
extern const Generator patch_generator;
/// Several layers in one kernel, for Hopper: a network's first ones, and chains of narrow GEMMs.
extern const Generator stem_generator;
extern const Generator chain_generator;
/// The kernel for any GPU without tensor cores, for FP32.
extern const Generator fma_generator;
/// Attention on tensor cores: a persistent kernel for Hopper, and one for any GPU.
extern const Generator flash_tma_generator;
extern const Generator flash_generator;
/// Attention of a few queries.
extern const Generator decode_generator;
/// Every operator, in any layout.
extern const Generator generic_generator;

}  // namespace ridgeline::cuda
