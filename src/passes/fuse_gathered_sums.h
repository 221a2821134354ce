#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Makes a sum of weighted rows that are gathered from one table a GatheredSum, so that the rows are never
/// written out. GridSample, RoiAlign and DeformConv are imported as such sums, and bags of embeddings are
/// too.
void fuse_gathered_sums(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
