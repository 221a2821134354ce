#pragma once

#include "backends/cuda/device/gpu.h"

namespace ridgeline::cuda {

/// cuDNN's engines, through its graph API. "cudnn" does a whole layer: a convolution with its epilogue, or
/// attention. "cudnn_unfused" does a convolution alone, for which there are more engines, and a generated
/// kernel does the epilogue. A tactic holds an EngineChoice's settings.
std::vector<std::unique_ptr<Provider>> cudnn_providers(Gpu& gpu);

std::string cudnn_version();

}  // namespace ridgeline::cuda
