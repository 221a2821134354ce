#pragma once

#include "backends/cuda/jit/generators.h"
#include "base/error.h"
#include "tactics/device.h"

extern "C" ridgeline::OpenDevice ridgeline_open_device;

namespace ridgeline::cuda {

/// In the device's order.
inline const Generator* const all_generators[] = {
    &depthwise_generator, &depthwise_patch_generator, &recurrent_generator, &stem_generator,
    &chain_generator,     &skinny_generator,          &decode_generator,    &patch_generator,
    &tma_generator,       &flash_tma_generator,       &wgmma_generator,     &mma_generator,
    &fma_generator,       &flash_generator,           &generic_generator};

}  // namespace ridgeline::cuda

/// The first GPU, or null if there is none. It is never closed: CUDA is gone before static objects are.
inline ridgeline::Device* first_gpu() {
  static ridgeline::Device* const device = []() -> ridgeline::Device* {
    try {
      return ridgeline_open_device({});
    } catch (const ridgeline::UserError&) {
      return nullptr;
    }
  }();
  return device;
}
