#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Makes each attention's mask as small as it can be. Exporters hand over B,1,S,T elements, which is more
/// traffic than q, k and v together, where the information is a flag for each key. A triangle or a band
/// becomes attention's window, which also spares it the keys outside, and dimensions along which nothing
/// varies are left to broadcast.
void shrink_masks(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
