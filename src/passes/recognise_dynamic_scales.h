#pragma once

#include "passes/rewriter.h"
#include "passes/target.h"

namespace ridgeline::passes {

/// A dynamically quantised model multiplies integers, and then scales the sums by the steps of both factors.
/// This writes that as a matmul of the floats that they stand for. The passes then fuse and merge it like any
/// other, and `pack_weights` takes it back to integers.
void recognise_dynamic_scales(Graph& graph, const Target& target);

/// If `id` is some x, quantised as DynamicQuantizeLinear does and dequantised again, that x. Else `no_value`.
ValueId before_dynamic_rounding(const Rewriter& graph, ValueId id);

}  // namespace ridgeline::passes
