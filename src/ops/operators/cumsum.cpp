#include "ops/operators/cumsum.h"

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

namespace {

template <class T>
Tensor running_sums(const CumSum& op, const Tensor& x) {
  Tensor result(wide_type<T>, x.shape());
  const std::span<T> out = result.elements<T>();
  const Reader reader(x);
  const Lines lines(x.shape(), op.axis);
  const int64_t step = op.reverse ? -lines.stride : lines.stride;
  std::vector<T> line(lines.length);
  for (int64_t i = 0; i < lines.count(); ++i) {
    const int64_t first = lines.first(i) + (op.reverse ? (lines.length - 1) * lines.stride : 0);
    reader.read(first, step, line);
    T sum = 0;
    for (int64_t j = 0; j < lines.length; ++j) {
      out[first + j * step] = op.exclusive ? sum : sum + line[j];
      sum += line[j];
    }
  }
  return result;
}

}  // namespace

ValueTypes CumSum::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 1, 1);
  check_number(x);
  check_axis(axis, x.shape);
  return {x};
}

Tensors CumSum::evaluate(const OptionalTensors& inputs, const Types& /*outputs*/) const {
  const Tensor& x = *inputs[0];
  return {is_float(x.type()) ? running_sums<double>(*this, x) : running_sums<uint64_t>(*this, x)};
}

}  // namespace ridgeline
