#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// ONNX's ScatterElements of (data, indices, updates), applied in the order of the updates. A negative index
/// counts from the end. One that is still out of range writes nothing, and the kernel reports a fault.
struct Scatter {
  static constexpr std::string_view name = "scatter";
  enum Input : uint8_t { data, indices, updates };
  enum class Reduction : uint8_t { none, add, mul, max, min };
  int64_t axis = 0;
  Reduction reduction = Reduction::none;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::strided}; }
  PrecisionRule precision_rule() const {
    return {.grows = reduction == Reduction::add || reduction == Reduction::mul};
  }
  /// Its second input holds indices along this axis of its first.
  int64_t indexed_axis() const { return axis; }

  bool operator==(const Scatter&) const = default;
  void fields(auto&& field) { field("axis", axis), field("reduction", reduction); }
};
std::span<const std::string_view> names_of(Scatter::Reduction);

}  // namespace ridgeline
