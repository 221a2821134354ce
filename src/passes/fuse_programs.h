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

/// Whether a program of floats is finite, and nowhere steep, where its input `varied` is an ordinary sum. One
/// with a jump or a pole would magnify the rounding of that, and no kernel's output could then be checked.
bool is_gentle(const Pointwise& program, size_t inputs = 1, size_t varied = 0);

}  // namespace ridgeline::passes
