#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// Pools x, which is N,C,spatial..., as ONNX does. With `ceil_mode` a window may hang over the padded edge;
/// that part never counts.
struct Pool {
  static constexpr std::string_view name = "pool";
  enum class Kind : uint8_t { max, average };
  Kind kind = Kind::max;
  Shape kernel, strides, dilations, pads_begin, pads_end;
  bool count_padding = false;
  bool ceil_mode = false;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  static bool is_batch_axis(int64_t axis) { return axis < 2; }
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  static LayoutRule layout_rule() {
    return {.form = LayoutRule::Form::dense, .takes_gaps = true, .wants_whole_inputs = true};
  }
  static PrecisionRule precision_rule() { return {}; }

  bool operator==(const Pool&) const = default;
  void fields(auto&& field) {
    field("kind", kind), field("kernel", kernel), field("strides", strides), field("dilations", dilations),
        field("pads_begin", pads_begin), field("pads_end", pads_end), field("count_padding", count_padding),
        field("ceil_mode", ceil_mode);
  }
};
std::span<const std::string_view> names_of(Pool::Kind);

}  // namespace ridgeline
