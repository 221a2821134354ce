#pragma once

#include "ir/graph.h"

namespace ridgeline::testing {

/// `graph`'s outputs for `inputs`, both in the order of its ports, by ops/evaluate. Each value is rounded to
/// its own type. Layouts play no part.
std::vector<Tensor> run_graph(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace ridgeline::testing
