#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Where the device can, lets a norm, attention or 16-bit product write the levels that an 8-bit layer reads,
/// which saves the pass that would quantise its floats. Precisions and layouts must be assigned.
void fuse_quantisation(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
