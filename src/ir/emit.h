#pragma once

#include "ir/graph.h"

namespace ridgeline {

using OptionalConstants = std::vector<std::optional<Constant>>;

struct Origin {
  Op op;
  OptionalConstants inputs;
  size_t output = 0;
};
/// The recipe for that output, which has that type.
Constant recipe_of(Origin origin, const TensorType& type);

/// Whether its outputs are constants.
bool folds(const Graph& graph, const Op& op, const std::vector<ValueId>& inputs);

/// Appends a node to `graph`, with new values for its outputs, and returns those.
///
/// If it `folds` it appends no node, and the outputs are constants: computed at once if all is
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
