#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// `begin` and `end` have an entry, never negative, for every dimension.
struct Pad {
  static constexpr std::string_view name = "pad";
  enum class Mode : uint8_t { constant, edge, reflect, wrap };
  Mode mode = Mode::constant;
  Sizes begin, end;
  double value = 0;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  bool is_batch_axis(int64_t axis) const { return begin[axis] == 0 && end[axis] == 0; }
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() {
    return {.form = LayoutRule::Form::strided, .follows = LayoutRule::Follows::all};
  }
  PrecisionRule precision_rule() const { return {.fill = value}; }

  bool operator==(const Pad&) const = default;
  void fields(auto&& field) {
    field("mode", mode), field("begin", begin), field("end", end), field("value", value);
  }
};
std::span<const std::string_view> names_of(Pad::Mode);

}  // namespace ridgeline
