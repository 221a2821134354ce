#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Makes the norm or other FusedLoop before a matmul of few rows its prologue. Every block of the matmul then
/// repeats that work while its weights arrive, which is quicker than a launch. With open sizes the prologue
/// is a launch of its own in the calls that have many rows.
void fuse_prologues(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
