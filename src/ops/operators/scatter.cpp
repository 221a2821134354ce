#include "ops/operators/scatter.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/elements.h"
#include "ops/operators/gather.h"

namespace ridgeline {

using namespace ops;

namespace {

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

}  // namespace

ValueTypes Scatter::infer(const OptionalValueTypes& inputs) const {
  const ValueType& data = first_of(inputs, 3, 3);
  const ValueType& updates = *inputs[Scatter::updates];
  check_type("the update", updates, data.type);
  if (reduction != Scatter::Reduction::none) check_number(data);
  const Sizes places = Gather{axis, true}.infer({data, inputs[Scatter::indices]})[0].shape;
  require(assume_same(updates.shape, places), "updates of shape {} do not fit indices of shape {}",
          shape_text(updates.shape), shape_text(places));
  return {data};
}

Tensors Scatter::evaluate(const OptionalTensors& inputs, const Types& /*outputs*/) const {
  return {scatter(*this, *inputs[data], *inputs[indices], *inputs[updates])};
}

RIDGELINE_NAMES(Scatter::Reduction, "none", "add", "mul", "max", "min")

}  // namespace ridgeline
