#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Keeps an embedding table in 8 or 4 bits, if the model has it so or the route asks for such weights. Only
/// the rows that a call looks up are widened.
void pack_tables(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
