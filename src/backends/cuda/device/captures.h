#pragma once

#include <memory>

#include "backends/cuda/device/driver.h"

// A caller's own CUDA graphs, as in Device.

namespace ridgeline::cuda {

/// Outside a capture, it also lets go of what was kept for graphs that are gone.
uint64_t capture_of(cudaStream_t stream);
void keep_for_capture(cudaStream_t stream, const std::shared_ptr<void>& owner);

}  // namespace ridgeline::cuda
