#pragma once

#include "passes/target.h"
#include "passes/wide_report.h"

namespace ridgeline::passes {

/// Gives each node its precision and each float value its storage type, and reports what stays wider than
/// was asked.
///
/// Only the ports, Attention, and a Conv or MatMul that is not quantised insist on a float type. Every other
/// kernel converts as it loads and stores, so it writes what its readers want, and a converting copy is left
/// only between two that insist on different types. Values that a narrow type would break (see hazards.h)
/// stay FP32, and so do the layers that would be FP16 and do the work of a `fragile` node.
void assign_precision(Graph& graph, const Target& target, const std::vector<KeptWide>& fragile,
                      WideReport& report);

}  // namespace ridgeline::passes
