// Operators whose result, or whose mask, is known at build time.

#include <algorithm>
#include <cmath>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/limits.h"
#include "onnx/protos.h"

namespace ridgeline::importer {
namespace {

ValueId integer_scalar(Call& c, int64_t value) {
  return c.constant(Constant(Tensor::of_integers(DType::i64, {}, {value})));
}

ValueId constant(Call& c) {
  if (const auto value = c.find<Constant>("value")) return c.constant(*value);
  if (const auto value = c.find<int64_t>("value_int")) return integer_scalar(c, *value);
  if (const auto values = c.find<Shape>("value_ints")) return c.integer_list(*values);
  if (const auto value = c.find<double>("value_float")) {
    return c.scalar(*value, DType::f32);
  }
  if (const auto values = c.find<std::vector<double>>("value_floats")) {
    return c.constant(Constant(Tensor::of_reals(DType::f32, {std::ssize(*values)}, *values)));
  }
  throw UserError("it holds no dense tensor or numbers. Export the model without strings or sparse tensors");
}

ValueId constant_of_shape(Call& c) {
  const Constant value = c.find<Constant>("value").value_or(Constant(Tensor::of_reals(DType::f32, {}, {0})));
  return c.expand(c.reshape(c.constant(value), {}), c.size_list(0, "shape", Call::any_count));
}

ValueId shape_of(Call& c) {
  const Sizes shape = c.shape(c.input(0));
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(c.integer("start", 0)), end = bound(c.integer("end", rank));
  return c.integer_list({shape.begin() + start, shape.begin() + std::max(start, end)});
}

/// How many numbers a Range of floats has. Kernels work it out, unless all is constant.
Size real_steps(Call& c, ValueId start, ValueId limit, ValueId delta) {
  const auto wide = [&](ValueId x) { return c.cast(x, DType::f64); };
  const ValueId steps = c.apply(Fn::ceil, {c.div(c.sub(wide(limit), wide(start)), wide(delta))});
  if (const std::optional<Constant> known = c.constant_of(steps);
      known && !std::isfinite(known->load().real_at(0)))
    return Size::limit;
  return c.sizes_of(c.cast(steps, DType::i64), "length").front();
}

ValueId range(Call& c) {
  c.expect("stash_type", 1);
  const ValueId start = c.scalar_input(0), limit = c.scalar_input(1), delta = c.scalar_input(2);
  const bool reals = is_float(c.type(start));
  const Size step =
      reals ? Size(1) : c.size_input(2, "delta", {.least = -Size::limit, .most = Size::limit, .typical = 1});
  // The ends themselves may be too large to be sizes.
  const auto length = [&] {
    return c.sizes_of(c.sub(c.cast(limit, DType::i64), c.cast(start, DType::i64)), "limit").front();
  };
  const Size count = max_of(reals ? real_steps(c, start, limit, delta) : -(-length() / step), 0);
  if (!assume(1 - is_equal(step, 0)) || !assume_at_most(count, most_elements)) {
    throw UserError("it never reaches its limit, or takes over {} steps. Check its delta", most_elements);
  }
  const KnownElements* first = c.sizes().known(start);
  if (!reals && step == 1 && first != nullptr && !c.sizes().counts_trips(first->numerators[0]))
    return c.cast(c.iota(count, Size(first->numerators[0])), c.type(start));
  const DType wide = reals ? DType::f64 : DType::i64;
  const ValueId offsets = c.apply(Fn::mul, {c.cast(c.iota(count), wide), c.cast(delta, wide)});
  return c.cast(c.add(offsets, c.cast(start, wide)), c.type(start));
}

/// For each element of a matrix, its column less its row.
ValueId diagonals(Call& c, const Sizes& shape) {
  return c.apply(Fn::sub, {c.iota(shape.back()), c.along(c.iota(shape[shape.size() - 2]), 0, 2)});
}

ValueId eye_like(Call& c) {
  const ValueId x = c.input(0, 2);
  const std::optional<int64_t> code = c.find<int64_t>("dtype");
  const ValueId ones = c.apply(Fn::equal, {diagonals(c, c.shape(x)), integer_scalar(c, c.integer("k", 0))});
  return c.expand(c.cast(ones, code ? element_type(*code, "its result") : c.type(x)), c.shape(x));
}

ValueId triangle(Call& c) {
  const ValueId x = c.input(0, 2);
  const ValueId k = c.has_input(1) ? c.scalar_input(1) : integer_scalar(c, 0);
  const ValueId diagonal = diagonals(c, c.shape(x));
  const ValueId kept =
      c.flag("upper", true) ? c.apply(Fn::less_equal, {k, diagonal}) : c.apply(Fn::less_equal, {diagonal, k});
  return c.select(kept, x, c.scalar(0, x));
}

constexpr Converter constant_table[] = {
    {"Constant", constant},
    {"ConstantOfShape", constant_of_shape},
    {"EyeLike", eye_like},
    {"Range", range},
    {"Shape", shape_of},
    {"Size", [](Call& c) { return c.scalar(element_count(c.shape(c.input(0))), DType::i64); }},
    {"Trilu", triangle},
};

}  // namespace

std::span<const Converter> constant_converters() { return constant_table; }

}  // namespace ridgeline::importer
