#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/elements.h"
#include "ops/evaluators.h"

namespace ridgeline::ops {
namespace {

/// Calls `body` with a value of the widest type that is ordered as `type` is, and that type's name.
Tensor with_wide_type(DType type, const auto& body) {
  if (is_float(type)) return body(double{}, DType::f64);
  return is_signed_integer(type) ? body(int64_t{}, DType::i64) : body(uint64_t{}, DType::u64);
}

template <class T>
T combined(Scatter::Reduction reduction, T old, T update) {
  // Unsigned arithmetic wraps.
  using Bits = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (reduction) {
    case Scatter::Reduction::none: break;
    case Scatter::Reduction::add: return static_cast<T>(Bits(old) + Bits(update));
    case Scatter::Reduction::mul: return static_cast<T>(Bits(old) * Bits(update));
    case Scatter::Reduction::max: return std::isnan(old) || old > update ? old : update;
    case Scatter::Reduction::min: return std::isnan(old) || old < update ? old : update;
  }
  return update;
}

}  // namespace

Tensor scatter(const Scatter& op, const Tensor& data, const Tensor& indices, const Tensor& updates) {
  const std::vector<int64_t> places = indices.integers();
  const int64_t length = data.shape()[op.axis];
  Shape strides = row_major_strides(data.shape());
  const int64_t step = std::exchange(strides[op.axis], 0);
  return with_wide_type(data.type(), [&]<class T>(T /*sample*/, DType wide) {
    Tensor result(wide, data.shape());
    const Tensor values = updates.converted(wide);
    std::ranges::copy(data.converted(wide).bytes(), result.bytes().begin());
    const std::span<T> out = result.elements<T>(), given = values.elements<T>();
    for (size_t i = 0; i < places.size(); ++i) {
      const int64_t place = places[i] < 0 ? places[i] + length : places[i];
      if (place < 0 || place >= length) continue;
      T& element = out[offset_of(i, indices.shape(), strides) + place * step];
      element = combined(op.reduction, element, given[i]);
    }
    return result;
  });
}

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

}  // namespace ridgeline::ops
