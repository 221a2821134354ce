#pragma once

#include "ir/graph.h"
#include "passes/target.h"

namespace ridgeline::passes {

/// Exporters repeat each head of keys and values for the query heads that share it, which copies a whole
/// cache several times over in each step. Attention is given the heads as they were before.
void share_heads(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
