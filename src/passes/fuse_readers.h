#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Makes FusedGemms. Convolutions or matmuls of one input become one, whatever follows each, and the
/// elementwise layers that read them become its branches. Where such a layer combines two columns, as SwiGLU
/// and rotary embeddings do, the weights are reordered so that those are neighbours.
void fuse_readers(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
