#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Takes the elementwise work that follows a convolution, matmul or norm into that layer, where it costs next
/// to nothing: constant scales go into the weights, and biases, residuals and activations into the epilogue.
/// Reshapes and transposes in between are moved behind the layer, so a Gemm on flattened rows, or a matmul
/// between two permutes, fuses like any other.
void fuse_epilogues(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
