#include "ops/operators/pool.h"

#include <array>
#include <cmath>

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

namespace {

/// The part of a pool's window, along one axis, that lies in the input.
struct Window {
  int64_t first = 0;
  int64_t count = 1;
  /// How many of its taps an average divides by.
  int64_t divisor = 1;
};

struct PoolAxis {
  std::vector<Window> windows{Window{}};
  /// In input elements: from one index to the next, and from one tap to the next.
  int64_t stride = 0;
  int64_t step = 0;
};

PoolAxis pool_axis(const Pool& op, size_t axis, const Shape& input, int64_t output_size) {
  const int64_t size = input[axis + 2], dilation = op.dilations[axis];
  const int64_t stride = row_major_strides(input)[axis + 2];
  PoolAxis made{{}, stride, std::min(dilation, size) * stride};
  for (int64_t i = 0; i < output_size; ++i) {
    const int64_t start = i * op.strides[axis] - op.pads_begin[axis];
    const auto taps_before = [&](int64_t limit) {
      return std::clamp<int64_t>(ceil_div(limit - start, dilation), 0, op.kernel[axis]);
    };
    const int64_t count = taps_before(size) - taps_before(0);
    made.windows.push_back({count == 0 ? 0 : start + taps_before(0) * dilation, count,
                            op.count_padding ? taps_before(size + op.pads_end[axis]) : count});
  }
  return made;
}

double pool_window(Pool::Kind kind, const double* plane, const std::array<PoolAxis, 3>& axes,
                   const std::array<Window, 3>& window) {
  int64_t first = 0;
  double divisor = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    first += window[i].first * axes[i].stride;
    divisor *= window[i].divisor;
  }
  double largest = -INFINITY;
  double sum = 0;
  for (int64_t i = 0; i < window[0].count; ++i) {
    for (int64_t j = 0; j < window[1].count; ++j) {
      for (int64_t k = 0; k < window[2].count; ++k) {
        const double value = plane[first + i * axes[0].step + j * axes[1].step + k * axes[2].step];
        if (value > largest || std::isnan(value)) largest = value;
        sum += value;
      }
    }
  }
  return kind == Pool::Kind::max ? largest : sum / std::max(divisor, 1.0);
}

}  // namespace

ValueTypes Pool::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 1, 1);
  const bool small_integer = x.type != DType::boolean && size_of(x.type) <= 4;
  if (kind == Pool::Kind::average || !small_integer) check_float("the input", x);
  check_image(x);
  return {{x.type, slide(*this, x.shape, kernel, ceil_mode)}};
}

Tensors Pool::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  const Tensor& x = *inputs[0];
  const Shape& shape = outputs[0].shape;
  std::array<PoolAxis, 3> axes;
  for (size_t i = 0; i < kernel.size(); ++i) {
    axes[i + axes.size() - kernel.size()] = pool_axis(*this, i, x.shape(), shape[i + 2]);
  }
  Tensor result(DType::f64, shape);
  double* out = result.elements<double>().data();
  std::vector<double> plane(Lines(x.shape(), 1).stride);
  for (int64_t i = 0; i < shape[0] * shape[1]; ++i) {
    Reader(x).read(i * std::ssize(plane), 1, plane);
    for (const Window& d : axes[0].windows) {
      for (const Window& h : axes[1].windows) {
        for (const Window& w : axes[2].windows) *out++ = pool_window(kind, plane.data(), axes, {d, h, w});
      }
    }
  }
  return {result};
}

Work Pool::work(const OptionalTypes& /*inputs*/, const Shape& output) const {
  return {.family = Family::pooling,
          .depth = count_of(kernel),
          .columns = static_cast<double>(output[1]),
          .taps = count_of(kernel),
          .stride = count_of(strides),
          .dilation = count_of(dilations),
          .variant = static_cast<double>(kind)};
}

RIDGELINE_NAMES(Pool::Kind, "max", "average")

}  // namespace ridgeline
