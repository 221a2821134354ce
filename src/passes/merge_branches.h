#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Makes one layer of a sum of convolutions or matmuls that read the same input, by adding their weights. A
/// branch may also be a matmul through a few columns, as a LoRA adapter is, or a scale for each channel. It
/// follows `fuse_epilogues`, which has made each branch the residual of the next.
void merge_branches(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
