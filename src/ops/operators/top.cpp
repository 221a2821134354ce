#include "ops/operators/top.h"

#include <cmath>
#include <numeric>

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

namespace {

Tensor top(const Top& op, const Tensor& x, const Shape& shape) {
  return with_wide_type(x.type(), [&]<class T>(T /*sample*/, DType wide) {
    Tensor result(DType::i64, shape);
    const Tensor values = x.converted(wide);
    const std::span<int64_t> out = result.elements<int64_t>();
    const Lines from(x.shape(), op.axis), to(shape, op.axis);
    const auto above = [](T a, T b) { return a > b || (std::isnan(a) && !std::isnan(b)); };
    std::vector<int64_t> order(from.length);
    for (int64_t i = 0; i < from.count(); ++i) {
      const T* line = values.elements<T>().data() + from.first(i);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::partial_sort(order, order.begin() + op.count, [&](int64_t a, int64_t b) {
        const T first = line[a * from.stride], second = line[b * from.stride];
        if (above(first, second)) return op.largest;
        return above(second, first) ? !op.largest : a < b;
      });
      for (int64_t j = 0; j < op.count; ++j) out[to.first(i) + j * to.stride] = order[j];
    }
    return result;
  });
}

}  // namespace

ValueTypes Top::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 1, 1);
  check_number(x);
  check_axis(axis, x.shape);
  require(assume_at_most(0, count) && assume_at_most(count, x.shape[axis]),
          "it cannot take {} of {} elements", count, x.shape[axis]);
  Sizes shape = x.shape;
  shape[axis] = count;
  return {{DType::i64, shape}};
}

Tensors Top::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  return {top(*this, *inputs[0], outputs[0].shape)};
}

}  // namespace ridgeline
