#pragma once

#include "ir/graph.h"
#include "runtime/plan.h"

namespace ridgeline {

/// Throws Error, with the fault in a few words, unless `graph` is a lowered graph that can be scheduled: its
/// ids are in range, values are written once and before they are read, shapes are what the operators give,
/// and every layout stays inside its memory.
void validate_lowered(const Graph& graph);

/// Whether the plan's layers are those of `graph`, by name, operator and precision.
bool has_layers_of(const Plan& plan, const Graph& graph);

}  // namespace ridgeline
