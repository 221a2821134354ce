#include "ops/operators/gather.h"

#include <cmath>
#include <cstring>

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

namespace {

Tensor gather(const Gather& op, const Tensor& data, const Tensor& indices, const Shape& shape) {
  const int64_t length = data.shape()[op.axis];
  std::vector<int64_t> places = indices.integers();
  for (int64_t& place : places) {
    if (place < 0) place += length;
    if (place < 0 || place >= length) place = outside;
  }
  const double missing = is_float(data.type()) ? NAN : 0;
  if (!op.elements) return take(data, op.axis, places, missing).reshaped(shape);

  Tensor result(data.type(), shape);
  const Tensor filler = Tensor::of_reals(data.type(), {}, {missing});
  const std::span<const std::byte> blank = filler.bytes();
  Shape strides = row_major_strides(data.shape());
  const int64_t step = std::exchange(strides[op.axis], 0);
  const std::byte* from = data.bytes().data();
  std::byte* to = result.bytes().data();
  for (size_t i = 0; i < places.size(); ++i) {
    const int64_t offset = offset_of(i, shape, strides) + places[i] * step;
    std::memcpy(to + i * blank.size(), places[i] == outside ? blank.data() : from + offset * blank.size(),
                blank.size());
  }
  return result;
}

}  // namespace

ValueTypes Gather::infer(const OptionalValueTypes& inputs) const {
  const ValueType& data = first_of(inputs, 2, 2);
  const ValueType& indices = *inputs[1];
  check_axis(axis, data.shape);
  require(indices.type == DType::i32 || indices.type == DType::i64,
          "the indices are {}, but must be i32 or i64", name_of(indices.type));
  Sizes shape = indices.shape;
  if (elements) {
    bool fits = shape.size() == data.shape.size();
    for (int64_t i = 0; fits && i < std::ssize(shape); ++i)
      fits = i == axis || assume_at_most(shape[i], data.shape[i]);
    require(fits, "indices of shape {} do not fit data of shape {} along axis {}", shape_text(shape),
            shape_text(data.shape), axis);
  } else {
    shape.insert(shape.begin(), data.shape.begin(), data.shape.begin() + axis);
    shape.insert(shape.end(), data.shape.begin() + axis + 1, data.shape.end());
  }
  return {{data.type, shape}};
}

Tensors Gather::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  return {gather(*this, *inputs[0], *inputs[1], outputs[0].shape)};
}

}  // namespace ridgeline
