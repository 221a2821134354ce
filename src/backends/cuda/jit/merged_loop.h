#pragma once

#include "backends/cuda/jit/extents.h"

namespace ridgeline::cuda {

/// A pointwise problem's dimensions, in the first output's order and merged as far as all operands allow.
struct MergedLoop {
  Extents sizes;
  /// Of each output, then each input.
  std::vector<Extents> strides;
};

MergedLoop merged_loop(const Problem& problem);

}  // namespace ridgeline::cuda
