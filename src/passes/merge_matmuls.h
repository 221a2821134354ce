#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Makes one matmul of those that multiply one input by constant weights, such as the Q, K and V projections
/// or the two halves of a gated unit. That saves launches, reads the input once and fills the device better.
/// Each reader gets a slice of the result, so a matmul whose reader would have to copy that slice is left
/// alone.
void merge_matmuls(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
