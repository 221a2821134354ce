#pragma once

#include "ir/graph.h"
#include "passes/target.h"

namespace ridgeline::passes {

/// Spares attention's inputs a trip through memory, where the device can (see FusedAttention).
///
/// A mask or bias has a number for each query and key, and so outgrows all else that attention reads. If a
/// short program makes it from smaller tensors, attention runs that program itself. A step of decoding also
/// reads its cache and its new keys where they lie, unless something else needs the two joined.
void fuse_attention_inputs(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
