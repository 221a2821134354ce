#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Gives convolutions the form that runs best.
///
/// Outer taps that only ever read padding are dropped, which can make a widely dilated 3x3 a 1x1. One whose
/// stride equals its kernel reads each pixel once, and is a matmul of patches. Tensor cores load 8 or 16
/// bytes of channels at a time, so a GPU's 16-bit stem has its three channels padded, or its stride folded
/// into them; the kernel that does so also makes the change of layout and type that the input needs anyway.
/// For the same reason, small groups are merged into wider ones whose weights are zero off the diagonal.
/// On a CPU, channels that each have a few outputs are repeated, to make the layer depthwise.
void rewrite_convolutions(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
