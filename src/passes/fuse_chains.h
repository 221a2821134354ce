#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Makes a GemmChain around each narrow 1x1 convolution or matmul that has many rows and widens them, as the
/// last layer of a bottleneck and the first of a feed-forward block do. Such layers are bound by the bytes of
/// the wide tensor.
void fuse_chains(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
