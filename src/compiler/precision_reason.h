#pragma once

#include <string>

#include "ir/graph.h"
#include "runtime/plan.h"

namespace ridgeline::compiler {

/// Why a layer has its precision.
struct PrecisionReason {
  /// For programs: "kept_wide", "spared", "pinned", "route", "model", "exact" or "copy".
  std::string cause;
  /// For people.
  std::string text;
};

/// `node` is a layer of `graph`, which was lowered for `plan`.
PrecisionReason precision_reason(const Plan& plan, const Graph& graph, const Node& node);

}  // namespace ridgeline::compiler
