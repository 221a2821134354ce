#pragma once

#include "backends/cpu/staging.h"

namespace ridgeline::cpu {

/// All of the problem's operands are f64, and none is empty or has blocked channels.
KernelPointer make_gemm_of_doubles(const MatMul& op, const Problem& problem, int threads);

}  // namespace ridgeline::cpu
