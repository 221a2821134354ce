#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// A *projection* is a 1x1 convolution, or a matmul by a constant matrix. It is linear in the channels, so it
/// commutes with a resize, and two in a row are one.
///
/// The heads of segmentation models and the necks of detectors enlarge several images, concatenate them and
/// project the result. This projects each image while it is small, and then merges each 1x1 convolution with
/// a projection just before it. It leaves alone what is asked for in 8 bits, whose scales are those of the
/// model's own tensors.
void reorder_projections(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
