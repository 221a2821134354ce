#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Moves an elementwise operation on one tensor in front of the reshapes and transposes that part it from
/// another. `fuse_pointwise` joins only direct neighbours, and would otherwise leave two kernels.
void hoist_pointwise(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
