#pragma once

#include "onnx/call.h"

namespace ridgeline::importer {

/// What a constant tensor of scales must hold. Quantisers give weights a scale of 0 for a block of zeros, and
/// a negative one to put its largest weight on the side with one level more.
enum class Scales : uint8_t { finite, positive };

/// A UserError if that input is a constant that does not.
void check_scales(Call& c, size_t input, Scales wanted);

/// `given`, which has a number for each index of `x` along `axis`, or for each `block` of them, as f32 and
/// shaped to broadcast over `x`.
ValueId in_blocks(Call& c, ValueId given, ValueId x, int64_t axis, int64_t block);

}  // namespace ridgeline::importer
