#pragma once

#include "passes/constant_facts.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {

/// Whether a tensor that the model computes from open sizes alone is a triangle of `side` rows and columns,
/// whatever those sizes are. Such a tensor compares two ranges, and goes on elementwise with scalars.
std::optional<ConstantFacts::Triangle> open_triangle_of(const Rewriter& graph, ValueId id, const Size& side);

}  // namespace ridgeline::passes
