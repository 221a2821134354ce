#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Makes a FusedStem of each narrow convolution of an image's few channels, with the padding, scaling and
/// rounding before it and the pool after it. Those tensors are a network's largest, and are then never
/// stored.
void fuse_stems(Graph& graph, const Target& target);

/// Whether that pass will take the convolution, once its channels are padded.
bool becomes_fused_stem(const Node& conv, const Shape& weights, const Target& target);

}  // namespace ridgeline::passes
