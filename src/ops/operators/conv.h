#pragma once

#include "ops/epilogue.h"

namespace ridgeline {

/// epilogue(conv(x, w) + [bias] + [residual]). x is N,C and one to three spatial dimensions, w is
/// K,C/groups,kernel..., bias is K, and the residual has the output's shape. x, w, the residual and the
/// output have one type; bias is f32 (f64 beside f64).
struct Conv {
  static constexpr std::string_view name = "conv";
  enum Input : uint8_t { x, w, bias, residual, scales, output_scales, output_zero, input_zero };
  Shape strides, dilations, pads_begin, pads_end;
  int64_t groups = 1;
  Pointwise epilogue;
  Quantised quantised;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  Tensor evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                     const Indices& wanted) const;
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::images, .wants_whole_inputs = true}; }
  static PrecisionRule precision_rule() { return {.one_type = true, .wide = 1 << bias, .rescales = true}; }

  bool operator==(const Conv&) const = default;
  void fields(auto&& field) {
    field("strides", strides), field("dilations", dilations), field("pads_begin", pads_begin),
        field("pads_end", pads_end), field("groups", groups), field("epilogue", epilogue),
        field("quantised", quantised);
  }
};

/// Whether it is ungrouped, unpadded and has one tap. It may have strides.
bool is_1x1(const Conv& op, const Shape& weights);
/// What the filters of an ungrouped convolution meet at each of `places`, which count through the items and
/// positions of its output. It gives a row of floats for each place, in the order of a filter's weights.
std::vector<float> patches_at(const Conv& op, const Tensor& x, const Shape& weights, const Shape& output,
                              const Indices& places);
/// In two dimensions, with no strides.
Conv plain_1x1(Pointwise epilogue);

}  // namespace ridgeline
