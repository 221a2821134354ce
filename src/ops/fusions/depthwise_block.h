#pragma once

#include "ops/op.h"

namespace ridgeline {

/// The middle of a mobile network's block: a depthwise convolution in two dimensions, with the channels last.
struct DepthwiseBlock {
  static constexpr std::string_view name = "depthwise_block";
  enum Input : uint8_t { x, w, bias, residual, expansion_w, expansion_bias };
  Conv conv;
  /// If it has one, `conv` reads not x but a plain 1x1 convolution of it, which ends in this epilogue.
  std::optional<Pointwise> expansion;
  /// Whether a second output N,C,1,1 is the mean of each of the first's channels.
  bool keep_means = false;

  /// Nothing unless `op` is such a composite.
  static std::optional<DepthwiseBlock> of(const Op& op);
  Op op() const;
};

/// Whether it is a depthwise convolution of the kinds that there is a fast DepthwiseBlock for.
bool suits_depthwise_block(const Conv& op, const Shape& weights);

}  // namespace ridgeline
