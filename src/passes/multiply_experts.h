#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// A mixture of experts is often exported so that each row gathers a copy of its expert's matrix, and is
/// multiplied by that. Where it is predicted to be quicker, this multiplies every row by all the experts in
/// one GEMM, and gathers from the results.
void multiply_experts(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
