#pragma once

#include "ops/rules.h"

namespace ridgeline {

struct Softmax {
  static constexpr std::string_view name = "softmax";
  int64_t axis = 0;
  bool log = false;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  bool is_batch_axis(int64_t other) const { return other != axis; }
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  LayoutRule layout_rule() const {
    return {.form = LayoutRule::Form::along_axis, .axis = axis, .wants_whole_inputs = true};
  }
  static PrecisionRule precision_rule() { return {.rescales = true}; }

  bool operator==(const Softmax&) const = default;
  void fields(auto&& field) { field("axis", axis), field("log", log); }
};

}  // namespace ridgeline
