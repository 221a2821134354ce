#pragma once

#include "passes/pipeline.h"
#include "passes/target.h"

namespace ridgeline::passes {

/// Gives each node its precision and each float value its storage type, and returns what stays wider than
/// was asked.
///
/// Only Conv, MatMul, Attention and the ports insist on a type. Every other kernel converts as it loads and
/// stores, so it writes what its readers want, and a converting copy is left only between two that insist on
/// different types. Values that a narrow type would break (see hazards.h) stay FP32, and so do the layers
/// that would be FP16 and do the work of a `fragile` node.
std::vector<KeptWide> assign_precision(Graph& graph, const Target& target,
                                       const std::vector<KeptWide>& fragile);

}  // namespace ridgeline::passes
