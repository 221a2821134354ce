#pragma once

#include "ops/op.h"

namespace ridgeline {

/// A plain 1x1 convolution of x * gate, in two dimensions, as squeeze-and-excitation ends. The gate is
/// N,C,1,1.
struct GatedConv {
  static constexpr std::string_view name = "gated_conv";
  enum Input : uint8_t { x, w, bias, residual, gate };
  Pointwise epilogue;

  /// Nothing unless `op` is such a composite.
  static std::optional<GatedConv> of(const Op& op);
  Op op() const;
};

}  // namespace ridgeline
