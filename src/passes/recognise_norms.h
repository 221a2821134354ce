#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Turns x / sqrt(mean(x^2) + epsilon) into a Norm, which is a layer norm if x has just had its mean taken
/// off. Spelled out it makes five passes over memory, and its squares overflow FP16. A norm over dimensions
/// other than the last is put between two transposes, which cost nothing where those lie innermost, as
/// channels do. The scale and bias that follow are taken in by `fuse_epilogues`.
void recognise_norms(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
