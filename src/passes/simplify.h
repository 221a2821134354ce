#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Removes what does nothing, and gives what is left one spelling, so that later patterns need match only
/// that: no two reshapes or transposes in a row, no Expand in front of arithmetic that can broadcast, no
/// small powers, and no Pad in front of a convolution. Whatever the route says, nothing that is left is
/// constant, empty or a plain copy.
void simplify(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
