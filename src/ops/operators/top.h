#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// As i64, the indices of the `count` largest or smallest elements along `axis`, best first. Of equal ones
/// the earlier comes first, and NaN is larger than any number.
struct Top {
  static constexpr std::string_view name = "top";
  int64_t axis = 0;
  Size count = 1;
  bool largest = true;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  bool is_batch_axis(int64_t other) const { return other != axis; }
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::strided}; }
  static PrecisionRule precision_rule() { return {}; }

  bool operator==(const Top&) const = default;
  void fields(auto&& field) { field("axis", axis), field("count", count), field("largest", largest); }
};

}  // namespace ridgeline
