#pragma once

#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"

// What the two kernels for depthwise convolutions share. Their problem is a Conv, or a DepthwiseBlock that
// takes means.

namespace ridgeline::cuda {

/// The most blocks that share the mean of one channel.
inline constexpr int64_t most_mean_parts = 64;

/// A DepthwiseBlock's convolution alone. Any other problem is itself.
Problem without_means(Problem problem);
/// Why neither kernel takes that convolution, or nothing.
std::string_view depthwise_obstacle(const Problem& problem);

/// Declares its sizes, windows, operands and epilogue. A convolution in one dimension has one row. For a
/// block it also declares `means` and SPLIT, which is the tactic's `split`.
void describe_depthwise(Source& source, const Problem& convolution, const Request& whole);
/// The packing of the weights, `stage`, and the sum of the means' parts if there are several.
Recipe depthwise_recipe(Stage stage, const Request& whole);

}  // namespace ridgeline::cuda
