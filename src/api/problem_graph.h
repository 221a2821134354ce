#pragma once

#include <functional>

#include "ir/graph.h"
#include "ridgeline/operators.h"

namespace ridgeline::api {

/// The name that every node of the graph has as its source.
inline constexpr std::string_view problem_source = "operator";

/// `problem` as a model would be imported. One that makes no sense is a UserError.
Graph graph_of(const Problem& problem, DType type, const std::map<std::string, Constant>& constants);

}  // namespace ridgeline::api
