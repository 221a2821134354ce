#pragma once

#include "backends/cuda/jit/recipe.h"
#include "tactics/device.h"

// The kernels behind Device's `nan_spreader` and `hasher_of`.

namespace ridgeline::cuda {

class Gpu;

Recipe nan_spreading_recipe(const std::vector<TensorType>& outputs, const Target& target);

Stage hashing_stage(int64_t pieces, const Target& target);
Device::Hasher make_hasher(Gpu& gpu, Device& device, const std::vector<std::span<const std::byte>>& ranges);

}  // namespace ridgeline::cuda
