#pragma once

#include "backends/cuda/jit/source.h"

namespace ridgeline::cuda {

/// The types of a GEMM's factors. Integers are summed in i32, and all else in f32.
struct Factors {
  DType left, right;
};

/// Where a wgmma finds its factors: both in shared memory with their rows along the depth, the left one in
/// registers, or that and the right one transposed.
enum class Operands : uint8_t { shared, left_in_registers, right_transposed };

/// Gives `source` kernels/tile/wgmma.cuh, and the function `wgmma` for sums of that many columns.
void declare_wgmma(Source& source, Factors factors, int64_t columns, Operands operands = Operands::shared);

}  // namespace ridgeline::cuda
