#include "ops/operators/softmax.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

ValueTypes Softmax::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 1, 1);
  check_float("the input", x);
  check_axis(axis, x.shape);
  return {x};
}

Tensors Softmax::evaluate(const OptionalTensors& inputs, const Types& /*outputs*/) const {
  const Tensor& x = *inputs[0];
  Tensor result(DType::f64, x.shape());
  const std::span<double> out = result.elements<double>();
  const Reader reader(x);
  const Lines lines(x.shape(), axis);
  std::vector<double> line(lines.length);
  for (int64_t i = 0; i < lines.count(); ++i) {
    const int64_t first = lines.first(i);
    reader.read(first, lines.stride, line);
    const double largest = std::ranges::max(line);
    double total = 0;
    for (const double value : line) total += std::exp(value - largest);
    const double log_total = std::log(total);
    for (int64_t j = 0; j < lines.length; ++j) {
      const double shifted = line[j] - largest;
      out[first + j * lines.stride] = log ? shifted - log_total : std::exp(shifted) / total;
    }
  }
  return {result};
}

Work Softmax::work(const OptionalTypes& /*inputs*/, const Shape& output) const {
  return {.family = Family::normalisation, .columns = static_cast<double>(output[axis])};
}

}  // namespace ridgeline
