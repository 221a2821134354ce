#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// In each dimension, `sizes` elements from `starts`, `steps` apart. A step may be negative.
struct Slice {
  static constexpr std::string_view name = "slice";
  Sizes starts;
  Shape steps;
  Sizes sizes;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::view}; }
  static PrecisionRule precision_rule() { return {}; }
  /// Of an input of shape `from` that has `strides`.
  std::optional<View> view_of(const Sizes& from, const Sizes& strides) const;

  bool operator==(const Slice&) const = default;
  void fields(auto&& field) { field("starts", starts), field("steps", steps), field("sizes", sizes); }
};

}  // namespace ridgeline
