#pragma once

#include "ops/epilogue.h"

namespace ridgeline {

/// Normalises each of the `groups` runs of channels in each image of x, which is N,C,spatial... with a fixed
/// C:
///
///     epilogue((x - mean) / sqrt(variance + epsilon) * [scale] + [bias] + [residual])
///
/// An instance norm has a group for each channel. The scale and the bias are each 1,C or N,C, and the
/// residual has x's shape.
struct GroupNorm {
  static constexpr std::string_view name = "group_norm";
  enum Input : uint8_t { x, scale, bias, residual };
  int64_t groups = 1;
  double epsilon = 0;
  Pointwise epilogue;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  Tensor evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                     const Indices& wanted) const;
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  static LayoutRule layout_rule();
  static PrecisionRule precision_rule() { return {.wide = 1 << scale | 1 << bias, .rescales = true}; }

  bool operator==(const GroupNorm&) const = default;
  void fields(auto&& field) {
    field("groups", groups), field("epsilon", epsilon), field("epilogue", epilogue);
  }
};

}  // namespace ridgeline
