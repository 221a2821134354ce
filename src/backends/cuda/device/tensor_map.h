#pragma once

#include <cuda.h>

#include "backends/cuda/jit/recipe.h"

namespace ridgeline::cuda {

/// The driver's form of `map`, for the tensor at `address`.
CUtensorMap encode(const TensorMap& map, const void* address);

}  // namespace ridgeline::cuda
