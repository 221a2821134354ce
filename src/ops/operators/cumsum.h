#pragma once

#include "ops/rules.h"

namespace ridgeline {

struct CumSum {
  static constexpr std::string_view name = "cumsum";
  int64_t axis = 0;
  bool exclusive = false;
  bool reverse = false;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  bool is_batch_axis(int64_t other) const { return other != axis; }
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::strided}; }
  static PrecisionRule precision_rule() { return {.grows = true}; }

  bool operator==(const CumSum&) const = default;
  void fields(auto&& field) { field("axis", axis), field("exclusive", exclusive), field("reverse", reverse); }
};

}  // namespace ridgeline
