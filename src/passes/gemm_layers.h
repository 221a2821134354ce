#pragma once

#include "passes/target.h"

// Which convolutions and matmuls have a quick kernel as the main step of a FusedGemm.

namespace ridgeline::passes {

int64_t channel_axis_of_weights(const Op& gemm);
/// The columns of its sums, which are its output's channels, and the rows. `gemm` may be a FusedGemm's node.
int64_t columns_of(const Graph& graph, const Node& gemm);
Size gemm_rows(const Graph& graph, const Node& gemm);

/// Whether some attention has keys from earlier calls. Most of such a model's calls then bring one token.
bool decodes(const Graph& graph);

/// The largest finite magnitude of its weights, or 0 if they are no constant floats. Of packed ones it is a
/// bound.
double largest_weight(const Graph& graph, const Node& gemm);

/// Whether it is a matmul that is bound by reading its weights, and whose kernel takes any branches.
bool has_few_rows(const Graph& graph, const Node& gemm, const Target& target);
/// Whether it runs on tensor cores, whose branches must take runs of `tile_run` neighbouring columns.
bool has_tile_kernel(const Graph& graph, const Node& gemm, const Target& target);
inline constexpr int64_t tile_run = 8;

}  // namespace ridgeline::passes
