#pragma once

#include "passes/merger.h"
#include "passes/target.h"

// What the passes that make FusedLoops agree on.

namespace ridgeline::passes {

/// With no more elements than this, a layer takes about as long as its launch.
inline constexpr int64_t few_elements = int64_t{1} << 18;

/// The typical number of elements.
int64_t typical_count(const Value& value);
/// Whether its last dimension that is longer than 1 has stride 1.
bool has_dense_rows(const Value& value);

/// A state keeps its caches in place, and finds them by the copies and concatenations that lead from the
/// model's inputs to its outputs. Those must stay layers of their own.
bool may_pass_a_cache(const Merger& nodes, const Node& node);
/// Whether the layer is a FusedLoop, or loses nothing by becoming steps of one.
bool suits_loop(const Merger& nodes, const Node& node, const Target& target);
/// If the layer has a row-wise step, the number of its rows.
std::optional<Size> rows_of(const Graph& graph, const Node& node);

/// Replaces the members by one FusedLoop, which gives all that others read of their results.
Merger::Id merge_as_loop(Merger& nodes, const Merger::Members& members);

}  // namespace ridgeline::passes
