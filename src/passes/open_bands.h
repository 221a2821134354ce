#pragma once

#include "passes/constant_facts.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {

/// Whether a tensor that the model computes from open sizes alone is a band of `rows` by `columns`, whatever
/// those sizes are. Such a tensor compares ranges, and goes on elementwise with scalars.
std::optional<ConstantFacts::Band> open_band_of(const Rewriter& graph, ValueId id, const Size& rows,
                                                const Size& columns);

}  // namespace ridgeline::passes
