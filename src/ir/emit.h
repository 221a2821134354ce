#pragma once

#include "ir/graph.h"

namespace ridgeline {

/// Appends a node to `graph`, with new values for its outputs, and returns those.
///
/// If every input is constant it appends no node, and the outputs are constants: computed at once if all is
/// small, else recipes (see Constant).
std::vector<ValueId> emit_all(Graph& graph, Op op, std::vector<ValueId> inputs,
                              std::vector<std::string> sources);

/// `emit_all` for an operator with one output.
ValueId emit(Graph& graph, Op op, std::vector<ValueId> inputs, std::vector<std::string> sources);

/// Emits `fn` of `inputs`, as a Pointwise.
ValueId emit(Graph& graph, Fn fn, std::vector<ValueId> inputs, std::vector<std::string> sources);

/// Adds a constant of rank 0.
ValueId add_scalar(Graph& graph, double value, DType type);

}  // namespace ridgeline
