#pragma once

#include "ops/rules.h"

namespace ridgeline {

struct Reshape {
  static constexpr std::string_view name = "reshape";
  Sizes shape;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::view}; }
  static PrecisionRule precision_rule() { return {}; }
  /// Of an input of shape `from` that has `strides`. Nothing if that takes a copy.
  std::optional<View> view_of(const Sizes& from, const Sizes& strides) const;

  bool operator==(const Reshape&) const = default;
  void fields(auto&& field) { field("shape", shape); }
};

}  // namespace ridgeline
