#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "ops/elements.h"
#include "ops/evaluators.h"
#include "ops/resize.h"

namespace ridgeline::ops {
namespace {

/// An index that reads nothing.
constexpr int64_t outside = -1;

/// The slices of `x` at `indices` along `axis`, with `fill` for those that are `outside`.
Tensor take(const Tensor& x, int64_t axis, const std::vector<int64_t>& indices, double fill) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(indices);
  Tensor result(x.type(), shape);
  if (result.count() == 0) return result;
  const Lines lines(x.shape(), axis);
  const Tensor filler = strided_part(Tensor::of_reals(x.type(), {}, {fill}), {lines.stride}, {0});
  const std::span<const std::byte> blank = filler.bytes();
  const std::byte* from = x.bytes().data();
  std::byte* to = result.bytes().data();
  for (int64_t outer = 0; outer < lines.outer; ++outer, from += lines.length * blank.size()) {
    for (const int64_t index : indices) {
      std::memcpy(to, index == outside ? blank.data() : from + index * blank.size(), blank.size());
      to += blank.size();
    }
  }
  return result;
}

Tensor blend(const Tensor& x, int64_t axis, const ResizeTaps& taps) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(taps.indices) / taps.count;
  Tensor result(DType::f64, shape);
  const std::span<double> out = result.elements<double>();
  const Reader reader(x);
  const Lines from(x.shape(), axis), to(shape, axis);
  std::vector<double> line(from.length);
  for (int64_t i = 0; i < from.count(); ++i) {
    reader.read(from.first(i), from.stride, line);
    const int64_t first = to.first(i);
    for (int64_t j = 0; j < to.length; ++j) {
      double sum = 0;
      for (int64_t t = j * taps.count; t < (j + 1) * taps.count; ++t) {
        sum += taps.weights[t] * line[taps.indices[t]];
      }
      out[first + j * to.stride] = sum;
    }
  }
  return result;
}

/// Which of `size` elements stands at `index`, which may lie before or after them.
int64_t padded_index(Pad::Mode mode, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return index;
  switch (mode) {
    case Pad::Mode::constant: break;
    case Pad::Mode::edge: return std::clamp<int64_t>(index, 0, size - 1);
    case Pad::Mode::wrap: return (index % size + size) % size;
    case Pad::Mode::reflect: {
      const int64_t period = std::max<int64_t>(2 * (size - 1), 1);
      const int64_t phase = std::abs(index) % period;
      return phase < size ? phase : period - phase;
    }
  }
  return outside;
}

}  // namespace

Tensor resize(const Resize& op, Tensor x) {
  for (size_t axis = 0; axis < op.sizes.size(); ++axis) {
    const ResizeTaps taps = resize_taps(op, axis, x.shape()[axis]);
    if (taps.is_identity(x.shape()[axis])) continue;
    x = taps.count == 1 ? take(x, axis, taps.indices, 0) : blend(x, axis, taps);
  }
  return x;
}

Tensor concat(const Concat& op, const OptionalTensors& inputs, const TensorType& output) {
  Tensor result(output.type, output.shape);
  const Shape strides = row_major_strides(output.shape);
  const size_t size = size_of(output.type);
  std::byte* to = result.bytes().data();
  for (const std::optional<Tensor>& input : inputs) {
    const Tensor part = input->converted(output.type);
    copy_strided(part.shape(), size, part.bytes().data(), row_major_strides(part.shape()), to, strides);
    to += part.shape()[op.axis] * strides[op.axis] * size;
  }
  return result;
}

Tensor pad(const Pad& op, Tensor x) {
  for (size_t axis = op.begin.size(); axis-- > 0;) {
    if (op.begin[axis] == 0 && op.end[axis] == 0) continue;
    const int64_t size = x.shape()[axis];
    std::vector<int64_t> indices;
    for (int64_t i = -op.begin[axis]; i < size + op.end[axis]; ++i) {
      indices.push_back(padded_index(op.mode, i, size));
    }
    x = take(x, axis, indices, op.value);
  }
  return x;
}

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

Tensor transpose(const Tensor& x, const Shape& order) {
  const Shape shape = permuted(x.shape(), order);
  const Shape strides = permuted(row_major_strides(x.shape()), order);
  return is_row_major(shape, {strides}) ? x.reshaped(shape) : strided_part(x, shape, strides);
}

Tensor slice(const Slice& op, const Tensor& x) {
  Shape strides = row_major_strides(x.shape());
  int64_t first = 0;
  for (size_t i = 0; i < strides.size(); ++i) {
    first += op.starts[i] * strides[i];
    if (op.sizes[i] > 1) strides[i] *= op.steps[i];
  }
  return strided_part(x, op.sizes, strides, first);
}

}  // namespace ridgeline::ops
