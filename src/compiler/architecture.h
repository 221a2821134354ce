#pragma once

#include <optional>
#include <string>

#include "ir/graph.h"
#include "onnx/import.h"

// Whether a model is an engine's own with other weights. Each function gives the first difference, in words.

namespace ridgeline::compiler {

/// `role` is "input" or "output".
std::optional<std::string> port_difference(const std::vector<DeclaredPort>& engine,
                                           const std::vector<DeclaredPort>& model, std::string_view role);

/// Both graphs were lowered by one plan. What the values of weights can change does not count: scalars,
/// types, copies, and a constant scale or shift, which vanishes if it is 1 or 0. Nor do the names of nodes,
/// unless `by_name`.
std::optional<std::string> layer_difference(const Graph& engine, const Graph& model, bool by_name);

}  // namespace ridgeline::compiler
