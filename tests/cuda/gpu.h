#pragma once

#include "base/error.h"
#include "tactics/device.h"

extern "C" ridgeline::OpenDevice ridgeline_open_device;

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
