#pragma once

#include "ir/graph.h"

namespace ridgeline::passes {

/// Drops the values that the other passes left behind, and names the nodes.
///
/// Plans refer to layers by name, so a name depends as little as it can on the route. A layer has the name of
/// its main ONNX node. Where several stem from one node, the one that does the main work has the plain name
/// and the others add their operator: "conv1:pad", "conv1:copy", "conv1:copy2".
void finish(Graph& graph);

}  // namespace ridgeline::passes
