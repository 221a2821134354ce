#pragma once

#include "passes/target.h"
#include "passes/wide_report.h"

namespace ridgeline::passes {

/// Makes a PackedMatMul of each matmul whose weights the model holds in 8 bits or fewer, or for which the
/// route asks such weights, or 8-bit inputs whose scales each call finds. The weights then stay that small in
/// the engine's file and in memory, which is what bounds a layer of few rows.
void pack_weights(Graph& graph, const Target& target, WideReport& report);

/// Whether the route leaves a matmul's 8 bits to that pass, so that it needs no scales from samples.
bool finds_own_scales(const Target& target, Route::Layer matmul);
/// Whether the route asks for 8 bits of a matmul or convolution, with scales from samples.
bool needs_scales(const Target& target, bool is_matmul, Route::Layer layer);

}  // namespace ridgeline::passes
