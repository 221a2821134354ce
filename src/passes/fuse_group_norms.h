#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Makes each group or instance norm one GroupNorm on the image itself, which can then keep its layout.
///
/// Exporters reshape the image so that each group is a row, normalise the rows, reshape it back, and scale
/// and shift the channels. The reshapes alone would force the image to be row-major. The layer also takes in
/// a scale and a shift that are computed for each image, as diffusion and style models have, and a residual.
void fuse_group_norms(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
