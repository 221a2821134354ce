#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// The determinant of each matrix of floats [..., n, n], by elimination with partial pivoting.
struct Det {
  static constexpr std::string_view name = "det";

  static ValueTypes infer(const OptionalValueTypes& inputs);
  static Tensors evaluate(const OptionalTensors& inputs, const Types& outputs);
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::row_major}; }
  static PrecisionRule precision_rule() { return {.wide = 1, .rescales = true, .grows = true}; }

  bool operator==(const Det&) const = default;
  void fields(auto&& /*field*/) {}
};

}  // namespace ridgeline
