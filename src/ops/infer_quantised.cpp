#include "ops/checks.h"

namespace ridgeline::ops {

std::vector<TensorType> infer_quantised(const Op& op, const OptionalTypes& inputs) {
  const Quantised& quantised = *quantised_of(op);
  const bool is_conv = std::holds_alternative<Conv>(op);
  const size_t most = 1 + (is_conv ? size_t{Conv::input_zero} : size_t{MatMul::output_zero});
  require(inputs.size() <= most, "it has {} inputs, but takes at most {}", inputs.size(), most);
  require(inputs[0] && is_8_bit(inputs[0]->type) && inputs[1] &&
              inputs[1]->type == (inputs[0]->type == DType::f8 ? DType::f8 : DType::i8),
          "with scales, it multiplies an 8-bit input by i8 weights, or f8 by f8");
  require(quantised.output == DType::f32 || is_8_bit(quantised.output), "with scales, it cannot give {}",
          name_of(quantised.output));

  // Its shapes are those of the same layer on floats.
  OptionalTypes floats(inputs.begin(), inputs.begin() + Conv::scales);
  for (const size_t i : {Conv::x, Conv::w, Conv::residual}) {
    if (floats[i] && is_8_bit(floats[i]->type)) floats[i]->type = DType::f32;
  }
  const Shape shape = infer_outputs(op, floats)[0].shape;

  const TensorType per_channel{DType::f32, {is_conv ? shape[1] : shape.back()}};
  for (size_t i = Conv::scales; i < inputs.size(); ++i) {
    const TensorType wanted = i == Conv::input_zero ? TensorType{DType::i32, {1}} : per_channel;
    require(!inputs[i] || *inputs[i] == wanted, "input {} must be {} {}", i, name_of(wanted.type),
            shape_text(wanted.shape));
  }
  return {{quantised.output, shape}};
}

std::vector<TensorType> infer_with_levels(const Op& op, const OptionalTypes& inputs) {
  const size_t first = *output_scales_index(op);
  require(inputs.size() <= first + 2, "it has {} inputs, but takes at most {}", inputs.size(), first + 2);
  std::vector<TensorType> outputs = infer_outputs(op, {inputs.begin(), inputs.begin() + Conv::scales});
  const TensorType floats = outputs[0];
  const Shape& shape = floats.shape;
  TensorType factors{DType::f32};
  if (const auto* norm = std::get_if<Norm>(&op)) {
    factors.shape = {shape.begin() + norm->axis, shape.end()};
    outputs[0].type = norm->output;
    if (norm->keep_floats) outputs.push_back(floats);
  } else if (const auto* attention = std::get_if<Attention>(&op)) {
    factors.shape = {shape[1], 1, shape[3]};
    outputs[0].type = attention->output;
  } else {
    factors.shape = {std::holds_alternative<Conv>(op) ? shape[1] : shape.back()};
    outputs[0].type = quantised_of(op)->output;
  }
  require(computes_in_f32(floats.type) && is_8_bit(outputs[0].type),
          "with output scales, it cannot make {} of {}", name_of(outputs[0].type), name_of(floats.type));
  for (size_t i = first; i < inputs.size(); ++i) {
    require(!inputs[i] || *inputs[i] == factors, "input {} must be f32 {}", i, shape_text(factors.shape));
  }
  return outputs;
}

}  // namespace ridgeline::ops
