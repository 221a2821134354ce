#pragma once

#include "backends/cuda/jit/stages.h"

namespace ridgeline::cuda {

/// The kernel that rounds the input of a PackedMatMul, and computes it first if there is a prologue. Of the
/// tactic it reads `overlap`, `fast`, `any_size`, and `threads` if that is set.
Stage rounding_stage(const Request& request, Slot levels, Slot row_steps);

}  // namespace ridgeline::cuda
