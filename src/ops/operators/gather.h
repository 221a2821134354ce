#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// ONNX's Gather of (data, indices) or, with `elements`, its GatherElements. A negative index counts from
/// the end. One that is still out of range reads nothing: it gives NaN, or 0 for an integer, and the
/// kernel reports a fault.
struct Gather {
  static constexpr std::string_view name = "gather";
  int64_t axis = 0;
  bool elements = false;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {.picks = true}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::to_row_major}; }
  static PrecisionRule precision_rule() { return {}; }
  /// Its second input holds indices along this axis of its first.
  int64_t indexed_axis() const { return axis; }

  bool operator==(const Gather&) const = default;
  void fields(auto&& field) { field("axis", axis), field("elements", elements); }
};

}  // namespace ridgeline
