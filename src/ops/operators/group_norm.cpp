#include "ops/operators/group_norm.h"

#include <cmath>
#include <map>
#include <numeric>

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

namespace {

/// The elements `wanted` of the result, or all if that is null.
Tensor group_normalised(const GroupNorm& op, const OptionalTensors& inputs, const Indices* wanted) {
  const Tensor& x = *inputs[GroupNorm::x];
  const Shape& shape = x.shape();
  const int64_t length = x.count() / shape[0] / op.groups;
  Tensor result(DType::f64, wanted != nullptr ? Shape{std::ssize(*wanted)} : shape);
  const std::span<double> out = result.elements<double>();

  std::vector<double> values(length);
  const auto normalise = [&](int64_t group) {
    Reader(x).read(group * length, 1, values);
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / length;
    double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    const double deviation = std::sqrt(squares / length + op.epsilon);
    for (double& value : values) value = (value - mean) / deviation;
  };
  if (wanted == nullptr) {
    for (int64_t group = 0; group < x.count() / length; ++group) {
      normalise(group);
      std::ranges::copy(values, out.begin() + group * length);
    }
  } else {
    std::map<int64_t, std::vector<size_t>> by_group;
    for (size_t i = 0; i < wanted->size(); ++i) by_group[(*wanted)[i] / length].push_back(i);
    for (const auto& [group, places] : by_group) {
      normalise(group);
      for (const size_t i : places) out[i] = values[(*wanted)[i] % length];
    }
  }

  Ending ending(result, DType::f64, shape, wanted);
  for (const auto& [fn, index] : {std::pair(Fn::mul, GroupNorm::scale), {Fn::add, GroupNorm::bias}}) {
    const Tensor* given = optional_input(inputs, index);
    if (given == nullptr) continue;
    Shape along_channels = given->shape();
    along_channels.resize(shape.size(), 1);
    ending.apply(fn, given, along_channels);
  }
  ending.apply(Fn::add, optional_input(inputs, GroupNorm::residual));
  ending.apply(op.epilogue);
  return ending.result(DType::f32);
}

}  // namespace

ValueTypes GroupNorm::infer(const OptionalValueTypes& inputs) const {
  const ValueType& input = first_of(inputs, 1, 4);
  check_float("the input", input);
  require(input.shape.size() >= 2, "the input has shape {}, and so no channels", shape_text(input.shape));
  const int64_t channels = input.shape[1];
  require(groups >= 1 && channels % groups == 0, "{} channels do not divide into {} groups", channels,
          groups);
  require(epsilon >= 0, "epsilon is {}, but must be 0 or more", epsilon);
  for (const auto& [what, index] : {std::pair("the scale", scale), {"the bias", bias}}) {
    const ValueType* given = optional_input(inputs, index);
    const bool is_shared = given != nullptr && !given->shape.empty() && given->shape[0] == 1;
    check_like(what, given, {input.type, {is_shared ? Size(1) : input.shape[0], channels}});
  }
  check_like("the residual", optional_input(inputs, residual), input);
  check_epilogue(epilogue, input.type);
  return {input};
}

Tensors GroupNorm::evaluate(const OptionalTensors& inputs, const Types& /*outputs*/) const {
  return {group_normalised(*this, inputs, nullptr)};
}

Tensor GroupNorm::evaluate_at(const OptionalTensors& inputs, size_t /*output*/, const Shape& /*shape*/,
                              const Indices& wanted) const {
  return group_normalised(*this, inputs, &wanted);
}

Work GroupNorm::work(const OptionalTypes& /*inputs*/, const Shape& shape) const {
  return {.family = Family::normalisation,
          .columns = count_of({shape.begin() + 1, shape.end()}) / groups,
          .groups = static_cast<double>(groups),
          .variant = epilogue_weight(epilogue)};
}

LayoutRule GroupNorm::layout_rule() {
  return {.form = LayoutRule::Form::dense, .takes_gaps = true, .wants_whole_inputs = true};
}

}  // namespace ridgeline
