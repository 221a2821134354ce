#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// As i64, the `count` numbers from `start` on. It has no inputs.
struct Iota {
  static constexpr std::string_view name = "iota";
  Size start, count;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  Tensor evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                     const Indices& wanted) const;
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::row_major}; }
  static PrecisionRule precision_rule() { return {}; }

  bool operator==(const Iota&) const = default;
  void fields(auto&& field) { field("start", start), field("count", count); }
};

}  // namespace ridgeline
