#include "ops/operators/reduce.h"

#include <cmath>
#include <numeric>

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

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

}  // namespace

ValueTypes Reduce::infer(const OptionalValueTypes& inputs) const {
  ValueType output = first_of(inputs, 1, 1);
  if (kind == Kind::sum || kind == Kind::mean || kind == Kind::prod) check_number(output);
  for (size_t i = 0; i < axes.size(); ++i) {
    check_axis(axes[i], output.shape);
    require(i == 0 || axes[i - 1] < axes[i], "the axes must ascend, and none may repeat");
  }
  if (kind == Kind::arg_max || kind == Kind::arg_min) {
    require(axes.size() == 1, "{} takes one axis, not {}", name_of(kind), axes.size());
    require(assume_at_most(1, output.shape[axes[0]]), "{} has no answer for an empty axis", name_of(kind));
    output.type = DType::i64;
  }
  for (const int64_t axis : axes) output.shape[axis] = 1;
  return {output};
}

Tensors Reduce::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  return {reduce(*this, *inputs[0], outputs[0].shape)};
}

bool Reduce::is_batch_axis(int64_t axis) const { return !std::ranges::binary_search(axes, axis); }

Work Reduce::work(const OptionalTypes& inputs, const Shape& output) {
  return {.family = Family::pooling, .depth = count_of(inputs[0]->shape) / count_of(output)};
}

RIDGELINE_NAMES(Reduce::Kind, "sum", "mean", "max", "min", "prod", "arg_max", "arg_min")

}  // namespace ridgeline
