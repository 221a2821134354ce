#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/elements.h"
#include "ops/evaluators.h"

namespace ridgeline::ops {
namespace {

/// The place of the first largest or smallest element, or of the first NaN. `line` is not empty.
template <class T>
int64_t best_place(const std::vector<T>& line, bool largest, bool is_signed) {
  const auto less = [&](T a, T b) {
    if constexpr (std::is_integral_v<T>) {
      if (is_signed) return static_cast<int64_t>(a) < static_cast<int64_t>(b);
    }
    return a < b;
  };
  int64_t best = 0;
  for (int64_t i = 0; i < std::ssize(line); ++i) {
    if (std::isnan(line[i])) return i;
    if (largest ? less(line[best], line[i]) : less(line[i], line[best])) best = i;
  }
  return best;
}

double mean_of(double sum, int64_t count, bool /*is_signed*/) { return sum / count; }

uint64_t mean_of(uint64_t sum, int64_t count, bool is_signed) {
  if (count == 0) return 0;
  return is_signed ? static_cast<int64_t>(sum) / count : sum / count;
}

/// Reduces `x`, whose lines lie one after another.
template <class T>
Tensor reduce_lines(Reduce::Kind kind, const Tensor& x, const Shape& shape) {
  using Kind = Reduce::Kind;
  Tensor result(wide_type<T>, shape);
  const std::span<T> out = result.elements<T>();
  const Reader reader(x);
  const bool is_signed = is_signed_integer(x.type());
  std::vector<T> line(x.count() / result.count());
  for (size_t i = 0; i < out.size(); ++i) {
    reader.read(i * line.size(), 1, line);
    switch (kind) {
      case Kind::sum: out[i] = std::accumulate(line.begin(), line.end(), T{0}); break;
      case Kind::mean:
        out[i] = mean_of(std::accumulate(line.begin(), line.end(), T{0}), std::ssize(line), is_signed);
        break;
      case Kind::prod: out[i] = std::accumulate(line.begin(), line.end(), T{1}, std::multiplies<>()); break;
      case Kind::max:
      case Kind::min: out[i] = line[best_place(line, kind == Kind::max, is_signed)]; break;
      case Kind::arg_max:
      case Kind::arg_min: out[i] = best_place(line, kind == Kind::arg_max, is_signed); break;
    }
  }
  return result;
}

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

std::vector<Tensor> norm(const Norm& op, const OptionalTensors& inputs) {
  const Tensor& x = *inputs[Norm::x];
  const int64_t width = element_count({x.shape().begin() + op.axis, x.shape().end()});
  std::vector<double> scale(width, 1), bias(width), line(width), residual(width);
  if (const Tensor* given = optional_input(inputs, Norm::scale)) scale = given->reals();
  if (const Tensor* given = optional_input(inputs, Norm::bias)) bias = given->reals();
  std::vector<Tensor> results{Tensor(DType::f64, x.shape())};
  if (op.keep_sum) results.emplace_back(DType::f64, x.shape());

  for (int64_t first = 0; first < x.count(); first += width) {
    Reader(x).read(first, 1, line);
    if (const Tensor* given = optional_input(inputs, Norm::residual)) {
      Reader(*given).read(first, 1, residual);
      for (int64_t i = 0; i < width; ++i) line[i] += residual[i];
    }
    if (op.keep_sum) std::ranges::copy(line, results[1].elements<double>().begin() + first);
    const double mean =
        op.kind == Norm::Kind::layer ? std::accumulate(line.begin(), line.end(), 0.0) / width : 0;
    double squares = 0;
    for (const double value : line) squares += (value - mean) * (value - mean);
    const double deviation = std::sqrt(squares / width + op.epsilon);
    double* out = results[0].elements<double>().data() + first;
    for (int64_t i = 0; i < width; ++i) out[i] = (line[i] - mean) / deviation * scale[i] + bias[i];
  }
  if (op.keep_floats) results.push_back(results[0]);
  results[0] = as_levels(op, op.output, results[0], inputs, x.shape(), nullptr);
  return results;
}

Tensor softmax(const Softmax& op, const Tensor& x) {
  Tensor result(DType::f64, x.shape());
  const std::span<double> out = result.elements<double>();
  const Reader reader(x);
  const Lines lines(x.shape(), op.axis);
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
      out[first + j * lines.stride] = op.log ? shifted - log_total : std::exp(shifted) / total;
    }
  }
  return result;
}

Tensor reduce(const Reduce& op, const Tensor& x, const Shape& shape) {
  if (x.count() == 0 && (op.kind == Reduce::Kind::max || op.kind == Reduce::Kind::min)) {
    const double lowest = x.type() == DType::boolean ? 0 : -INFINITY;
    const Tensor none = Tensor::of_reals(x.type(), {}, {op.kind == Reduce::Kind::max ? lowest : INFINITY});
    return strided_part(none, shape, Shape(shape.size(), 0));
  }
  Shape order;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!std::ranges::binary_search(op.axes, axis)) order.push_back(axis);
  }
  order.insert(order.end(), op.axes.begin(), op.axes.end());
  const Tensor lines = transpose(x, order);
  return is_float(x.type()) ? reduce_lines<double>(op.kind, lines, shape)
                            : reduce_lines<uint64_t>(op.kind, lines, shape);
}

Tensor cumsum(const CumSum& op, const Tensor& x) {
  return is_float(x.type()) ? running_sums<double>(op, x) : running_sums<uint64_t>(op, x);
}

Tensor pool(const Pool& op, const Tensor& x, const Shape& shape) {
  std::array<PoolAxis, 3> axes;
  for (size_t i = 0; i < op.kernel.size(); ++i) {
    axes[i + axes.size() - op.kernel.size()] = pool_axis(op, i, x.shape(), shape[i + 2]);
  }
  Tensor result(DType::f64, shape);
  double* out = result.elements<double>().data();
  std::vector<double> plane(Lines(x.shape(), 1).stride);
  for (int64_t i = 0; i < shape[0] * shape[1]; ++i) {
    Reader(x).read(i * std::ssize(plane), 1, plane);
    for (const Window& d : axes[0].windows) {
      for (const Window& h : axes[1].windows) {
        for (const Window& w : axes[2].windows) *out++ = pool_window(op.kind, plane.data(), axes, {d, h, w});
      }
    }
  }
  return result;
}

}  // namespace ridgeline::ops
