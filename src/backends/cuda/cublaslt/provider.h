#pragma once

#include "backends/cuda/device/gpu.h"

namespace ridgeline::cuda {

/// cuBLASLt's matmuls, for MatMul and for 1x1 convolutions. What its epilogues cannot do, a generated kernel
/// does after it. A tactic holds the algorithm's attributes, and `fused` and `nk` (see Matmul).
std::unique_ptr<Provider> cublaslt_provider(Gpu& gpu);

std::string cublaslt_version();

}  // namespace ridgeline::cuda
