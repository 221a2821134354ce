#include "ops/epilogue.h"

#include <algorithm>
#include <cmath>

#include "ops/activation.h"
#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

int64_t append_epilogue(Pointwise& program, int64_t operand, const Pointwise& epilogue) {
  const DType type = program.program[operand].type;
  std::vector<int64_t> moved;
  for (const Instruction& step : epilogue.program) {
    std::vector<int64_t> operands;
    for (const int64_t earlier : step.operands) operands.push_back(moved[earlier]);
    if (step.fn == Fn::input) {
      moved.push_back(operand);
    } else if (step.fn != Fn::constant) {
      moved.push_back(program.call(step.fn, std::move(operands)));
    } else {
      moved.push_back(is_float(step.type) ? program.constant(step.real, type)
                                          : program.constant(static_cast<double>(step.integer), step.type));
    }
  }
  return moved.empty() ? operand : moved[epilogue.results[0]];
}

namespace ops {

void check_epilogue(const Pointwise& epilogue, DType type) {
  if (epilogue == Pointwise()) return;
  const ValueType sum{DType::f32};
  require(epilogue.infer({sum}) == ValueTypes{sum}, "its epilogue must give one float");
  for (const Instruction& step : epilogue.program) {
    require(step.fn != Fn::cast && (step.type == DType::f32 || step.type == DType::boolean),
            "its epilogue may hold only floats and conditions");
    const bool fits =
        step.fn == Fn::constant ? std::abs(step.real) < 0x1p63 : traits_of(step.fn).takes != Takes::reals;
    require(is_float(type) || fits, "the {} of its epilogue does not fit {}", name_of(step.fn),
            name_of(type));
  }
}

double epilogue_weight(const Pointwise& epilogue) {
  if (epilogue.program.empty()) return 0;
  const std::optional<Activation> activation = Activation::of(epilogue);
  return activation && activation->clamps() ? 1 : 2;
}

ValueType infer_levels(const OptionalValueTypes& inputs, size_t first, const ValueType& floats,
                       const Sizes& factors, DType output) {
  first_of(inputs, 1, first + 2);
  require(computes_in_f32(floats.type) && is_8_bit(output), "with output scales, it cannot make {} of {}",
          name_of(output), name_of(floats.type));
  for (size_t i = first; i < inputs.size(); ++i) {
    require(!inputs[i] || *inputs[i] == ValueType{DType::f32, factors}, "input {} must be f32 {}", i,
            shape_text(factors));
  }
  return {output, floats.shape};
}

ValueType infer_gemm(const Quantised& quantised, const OptionalValueTypes& inputs, size_t most,
                     int64_t channels, const std::function<ValueType(const OptionalValueTypes&)>& on_floats) {
  const bool scaled = optional_input(inputs, scales_input) != nullptr;
  if (!scaled && optional_input(inputs, output_scales_input) == nullptr) return on_floats(inputs);
  const auto channels_of = [&](const Sizes& shape) {
    return Sizes{channels < 0 ? shape.back() : shape[channels]};
  };
  OptionalValueTypes floats(inputs.begin(), inputs.begin() + scales_input);
  if (!scaled) {
    const ValueType result = on_floats(floats);
    return infer_levels(inputs, output_scales_input, result, channels_of(result.shape), quantised.output);
  }

  const DType levels = first_of(inputs, 2, most).type;
  require(is_8_bit(levels) && inputs[1]->type == (levels == DType::f8 ? DType::f8 : DType::i8),
          "with scales, it multiplies an 8-bit input by i8 weights, or f8 by f8");
  require(quantised.output == DType::f32 || is_8_bit(quantised.output), "with scales, it cannot give {}",
          name_of(quantised.output));
  for (const size_t i : {0, 1, int{residual_input}}) {
    if (floats[i] && is_8_bit(floats[i]->type)) floats[i]->type = DType::f32;
  }
  const Sizes shape = on_floats(floats).shape;
  for (size_t i = scales_input; i < inputs.size(); ++i) {
    const ValueType wanted =
        i == input_zero_input ? ValueType{DType::i32, {1}} : ValueType{DType::f32, channels_of(shape)};
    require(!inputs[i] || *inputs[i] == wanted, "input {} must be {} {}", i, name_of(wanted.type),
            shape_text(wanted.shape));
  }
  return {quantised.output, shape};
}

Ending::Ending(const Tensor& sums, DType type, const Shape& shape, const Indices* wanted)
    : inputs_{sums},
      type_(type),
      shape_(shape),
      wanted_(wanted),
      total_(program_.convert(program_.input(0, sums.type()), type)) {}

void Ending::apply(Fn fn, const Tensor* operand, const std::optional<Shape>& as) {
  if (operand == nullptr) return;
  const Tensor term = as ? operand->reshaped(*as) : *operand;
  total_ =
      program_.call(fn, {total_, program_.convert(program_.input(std::ssize(inputs_), term.type()), type_)});
  inputs_.emplace_back(wanted_ != nullptr ? pick(term, shape_, *wanted_) : term);
}

Tensor Ending::result(DType output) {
  program_.results = {is_float(output) ? total_ : program_.call(Fn::round, {total_})};
  return program_.evaluate(inputs_, {{type_, inputs_[0]->shape()}})[0];
}

Tensor finish_gemm(const Pointwise& epilogue, const Quantised& quantised, const Tensor& sums,
                   const OptionalTensors& inputs, const Shape& channels, const Shape& shape,
                   const Indices* wanted) {
  const Tensor* scales = optional_input(inputs, scales_input);
  const DType given = inputs[0]->type();
  Ending ending(sums, scales != nullptr || is_float(given) ? DType::f64 : given, shape, wanted);
  ending.apply(Fn::mul, scales, channels);
  ending.apply(Fn::add, optional_input(inputs, bias_input), channels);
  ending.apply(Fn::add, optional_input(inputs, residual_input));
  ending.apply(epilogue);
  ending.apply(Fn::mul, optional_input(inputs, output_scales_input), channels);
  ending.apply(Fn::add, optional_input(inputs, output_zero_input), channels);
  return ending.result(quantised.output);
}

}  // namespace ops

}  // namespace ridgeline
