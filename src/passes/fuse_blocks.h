#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Joins the layers of a mobile network's block, whose wide middle costs more to move than
/// to compute. A depthwise convolution takes in the 1x1 expansion before it and the mean that squeezes it,
/// and the 1x1 convolution after it takes in the gate. The device's abilities say which of these it
/// has. Precisions and layouts must be assigned.
void fuse_blocks(Graph& graph, const Target& target);

/// `route` with none of these fusions, no fused programs, loops or GEMMs, and no concatenation in place, for
/// those that watch or time each convolution.
Route without_blocks(const Route& route);
/// Under this route, every layer that some route could have is a layer of its own, on floats.
Route with_plain_layers();

}  // namespace ridgeline::passes
