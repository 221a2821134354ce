#pragma once

#include "tactics/provider.h"

namespace ridgeline::cpu {

/// The provider "highway": our own kernels, for all but convolution and matmul. Its settings are `threaded`,
/// for Pointwise `tile`, and for Attention `queries` and `keys`.
std::unique_ptr<Provider> make_highway_provider(int threads);

}  // namespace ridgeline::cpu
