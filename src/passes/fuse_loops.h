#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Grows FusedLoops backwards from each elementwise layer, concatenation, norm or reduction, through views,
/// so that what lies between them is never stored. A rotary embedding, a norm with its modulation, or a sum
/// of embeddings with its norm is then one launch.
void fuse_loops(Graph& graph, const Target& target);

/// Merges such layers that are small, and independent of each other, to save their launches.
void share_launches(Graph& graph, const Target& target);

/// `route` with no FusedLoops and no FusedGemms, for those that watch or time each operator.
Route without_fused_layers(const Route& route);

}  // namespace ridgeline::passes
