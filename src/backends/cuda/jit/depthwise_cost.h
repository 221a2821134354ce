#pragma once

#include "backends/cuda/jit/recipe.h"

namespace ridgeline::cuda {

/// The nanoseconds that kernels/depthwise.cuh takes for a Conv, from a fit to the H100's database. A tactic
/// that has `across` also takes the means.
double depthwise_ns(const Problem& problem, const Tactic& tactic, const Target& target);

}  // namespace ridgeline::cuda
