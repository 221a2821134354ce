#include "ops/operators/norm.h"

#include <cmath>
#include <numeric>

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

namespace {

ValueType on_floats(const Norm& op, const OptionalValueTypes& inputs) {
  const ValueType& x = first_of(inputs, 1, 4);
  check_float("the input", x);
  check_axis(op.axis, x.shape);
  require(op.epsilon >= 0, "epsilon is {}, but must be 0 or more", op.epsilon);
  const ValueType row{x.type, {x.shape.begin() + op.axis, x.shape.end()}};
  check_like("the scale", optional_input(inputs, Norm::scale), row);
  check_like("the bias", optional_input(inputs, Norm::bias), row);
  check_like("the residual", optional_input(inputs, Norm::residual), x);
  check_epilogue(op.epilogue, x.type);
  return x;
}

Tensor normalised(const Norm& op, const OptionalTensors& inputs) {
  const Tensor& x = *inputs[Norm::x];
  const int64_t width = element_count({x.shape().begin() + op.axis, x.shape().end()});
  std::vector<double> scale(width, 1), bias(width), line(width), residual(width);
  if (const Tensor* given = optional_input(inputs, Norm::scale)) scale = given->reals();
  if (const Tensor* given = optional_input(inputs, Norm::bias)) bias = given->reals();
  Tensor result(DType::f64, x.shape());

  for (int64_t first = 0; first < x.count(); first += width) {
    Reader(x).read(first, 1, line);
    if (const Tensor* given = optional_input(inputs, Norm::residual)) {
      Reader(*given).read(first, 1, residual);
      for (int64_t i = 0; i < width; ++i) line[i] += residual[i];
    }
    const double mean =
        op.kind == Norm::Kind::layer ? std::accumulate(line.begin(), line.end(), 0.0) / width : 0;
    double squares = 0;
    for (const double value : line) squares += (value - mean) * (value - mean);
    const double deviation = std::sqrt(squares / width + op.epsilon);
    double* out = result.elements<double>().data() + first;
    for (int64_t i = 0; i < width; ++i) out[i] = (line[i] - mean) / deviation * scale[i] + bias[i];
  }
  return result;
}

}  // namespace

ValueTypes Norm::infer(const OptionalValueTypes& inputs) const {
  if (optional_input(inputs, output_scales) == nullptr) return {on_floats(*this, inputs)};
  const ValueType floats = on_floats(*this, {inputs.begin(), inputs.begin() + output_scales});
  return {
      infer_levels(inputs, output_scales, floats, {floats.shape.begin() + axis, floats.shape.end()}, output)};
}

Tensors Norm::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  Ending ending(normalised(*this, inputs), DType::f64, outputs[0].shape, nullptr);
  ending.apply(epilogue);
  ending.apply(Fn::mul, optional_input(inputs, output_scales));
  ending.apply(Fn::add, optional_input(inputs, output_zero));
  return {ending.result(output)};
}

Work Norm::work(const OptionalTypes& /*inputs*/, const Shape& shape) const {
  return {.family = Family::normalisation, .columns = count_of({shape.begin() + axis, shape.end()})};
}

RIDGELINE_NAMES(Norm::Kind, "layer", "rms")

}  // namespace ridgeline
