#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Lets a norm add the two tensors whose sum it normalises. It holds the whole row anyway, and the sum is
/// never rounded. If other layers read the sum, as in a transformer that normalises first, the norm stores it
/// as a second output.
void fuse_norm_residuals(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
