#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// Of booleans [rows, n] it gives two i64 tensors. The first, [rows, n], has for each row the places of its
/// true elements in order, and then zeros. The second, [rows], has their counts.
struct NonZero {
  static constexpr std::string_view name = "non_zero";
  enum Output : uint8_t { places, counts };

  static ValueTypes infer(const OptionalValueTypes& inputs);
  static Tensors evaluate(const OptionalTensors& inputs, const Types& outputs);
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::row_major}; }
  static PrecisionRule precision_rule() { return {}; }

  bool operator==(const NonZero&) const = default;
  void fields(auto&& /*field*/) {}
};

}  // namespace ridgeline
