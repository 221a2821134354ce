#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Runs each tree of elementwise operations and copies as one kernel, with its scalars compiled in.
///
/// These operations are bound by memory or by the launch, so every value that stays in a register is time
/// saved. This comes after layouts and types are assigned, so that the copies those passes insert vanish
/// into their neighbours. A node joins its earliest reader, and its result becomes another output if later
/// ones need it too. No kernel thus moves past a reader of its results, and no cycle can form.
void fuse_pointwise(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
