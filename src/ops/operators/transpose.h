#pragma once

#include "ops/rules.h"

namespace ridgeline {

struct Transpose {
  static constexpr std::string_view name = "transpose";
  Shape order;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::view}; }
  static PrecisionRule precision_rule() { return {}; }
  /// Of an input of shape `from` that has `strides`.
  std::optional<View> view_of(const Sizes& from, const Sizes& strides) const;

  bool operator==(const Transpose&) const = default;
  void fields(auto&& field) { field("order", order); }
};

}  // namespace ridgeline
