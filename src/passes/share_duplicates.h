#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Makes one node of all that apply one operator to the same inputs, and one value of equal constants.
/// Exporters repeat work freely: a transformer's mask is rebuilt in every layer. Patterns also rely on this,
/// since they compare values by id.
void share_duplicates(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
