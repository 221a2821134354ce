#pragma once

#include "ir/graph.h"
#include "passes/target.h"

namespace ridgeline::passes {

/// Keeps either the kernel or the body of each operator of a plugin. One that has neither here is a
/// UserError.
void resolve_plugins(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
