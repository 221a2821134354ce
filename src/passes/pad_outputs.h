#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Pads the output channels of a GPU's 16-bit convolutions and matmuls to a multiple of 8. The fast
/// tensor-core kernels store 16 bytes at a time, and a count such as 21 classes or 50,257 tokens rules them
/// all out. Readers get a slice, so this is done only where they can take one, or where a conversion copies
/// it anyway.
///
/// Those kernels also load 16 bytes at a time, so a layer's inputs are padded too: by the layer that makes
/// them if it can, and else by a copy.
void pad_outputs(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
