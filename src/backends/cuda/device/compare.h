#pragma once

#include "backends/cuda/device/gpu.h"
#include "tactics/device.h"

namespace ridgeline::cuda {

/// The kernel that compares two runs of `type`.
Stage comparison_stage(DType type, const Target& target);

/// Device::compare, on the GPU: checking a tactic then costs microseconds, whatever the layer's size.
class Comparer {
 public:
  Comparer(Gpu& gpu, Device& device) : gpu_(gpu), device_(device) {}

  Difference compare(const void* a, const void* b, DType type, int64_t count, cudaStream_t stream);

 private:
  Gpu& gpu_;
  Device& device_;
  std::map<DType, LoadedStage> kernels_;
  std::shared_ptr<std::byte> count_;
  std::shared_ptr<std::byte> tallies_;
};

}  // namespace ridgeline::cuda
