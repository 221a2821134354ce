#pragma once

#include "ir/graph.h"
#include "passes/target.h"

namespace ridgeline::passes {

/// Makes an elementwise layer that reads nothing but one layer's result part of that layer's epilogue.
///
/// `fuse_epilogues` takes only the activations that libraries have, and does so early, so that quantisation
/// sees them. This takes any program, once types, layouts and elementwise fusion are settled. It therefore
/// hides no hazard from the choice of precisions, and always saves a whole layer.
void fuse_programs(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
