#pragma once

#include "ir/graph.h"
#include "passes/target.h"

namespace ridgeline::passes {

/// Decoders repeat each pixel and then convolve, so that several taps meet the same pixel. Their weights can
/// be added beforehand. Each place within a repeated pixel, or *phase*, becomes a convolution of the image as
/// it was: after doubling, a 3x3 becomes four of 2x2 on a quarter of the pixels each, which is 4/9 of the
/// work.
void fold_upsampling(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
