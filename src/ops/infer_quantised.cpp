#include "ops/checks.h"

namespace ridgeline::ops {

std::vector<TensorType> infer_quantised(const Op& op, const OptionalTypes& inputs) {
  const Quantised& quantised = *quantised_of(op);
  const bool is_conv = std::holds_alternative<Conv>(op);
  const size_t most = 1 + (is_conv ? size_t{Conv::input_zero} : size_t{MatMul::output_zero});
  require(inputs.size() <= most, "it has {} inputs, but takes at most {}", inputs.size(), most);
  require(inputs[0] && is_8_bit(inputs[0]->type) && inputs[1] && inputs[1]->type == DType::i8,
          "with scales, it multiplies an 8-bit input by i8 weights");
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

}  // namespace ridgeline::ops
