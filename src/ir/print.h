#pragma once

#include <string>

#include "ir/graph.h"

namespace ridgeline {

/// "conv+bias+relu", "pointwise(add,tanh)" or "norm+residual+sum": what a node does, without its sizes.
std::string summary_of(const Node& node);

/// The ports, and then every node on a line, with its types, strides, attributes and ONNX nodes.
std::string graph_text(const Graph& graph);

}  // namespace ridgeline
