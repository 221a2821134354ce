#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Lets layers write straight into the concatenation of their results, which then runs no kernel. A part that
/// is one run of the whole's memory can come from any layer. One that is some of each pixel's channels needs
/// kernels that leave gaps, which only a GPU has.
///
/// A part that cannot be written in place is copied there. That is done for one part at most, so that there
/// are never more launches. It comes after every fusion, as those take a value's memory to be its own.
void place_concats(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
