#include <algorithm>
#include <limits>

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

using Kind = Reduce::Kind;
/// Reduces a value over axes, which it keeps.
using Steps = ValueId (*)(Call&, ValueId, const Shape&);

/// From opset `axes_input_since`, the axes are an input rather than an attribute.
template <Steps steps, int64_t axes_input_since = 18>
ValueId reduction(Call& c) {
  const ValueId x = c.input(0);
  Shape axes = c.attribute_then_input("axes", axes_input_since, 1).value_or(Shape());
  if (!c.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, c.rank(x));
  axes = checked_axes(axes, c.rank(x));
  std::ranges::sort(axes);
  const ValueId y = c.cast(steps(c, x, axes), c.type(x));
  return c.flag("keepdims", true) ? y : c.squeeze(y, axes);
}

template <Kind kind>
ValueId plain(Call& c, ValueId x, const Shape& axes) {
  return c.reduce(kind, x, axes);
}

ValueId as_real(Call& c, ValueId x) { return is_float(c.type(x)) ? c.widened(x) : c.cast(x, DType::f64); }

ValueId sum_of_sizes(Call& c, ValueId x, const Shape& axes) {
  return c.reduce(Kind::sum, c.apply(Fn::abs, {x}), axes);
}

ValueId sum_of_squares(Call& c, ValueId x, const Shape& axes) {
  x = c.widened(x);
  return c.reduce(Kind::sum, c.mul(x, x), axes);
}

ValueId length(Call& c, ValueId x, const Shape& axes) {
  return c.apply(Fn::sqrt, {sum_of_squares(c, as_real(c, x), axes)});
}

ValueId log_sum(Call& c, ValueId x, const Shape& axes) {
  return c.apply(Fn::log, {c.reduce(Kind::sum, as_real(c, x), axes)});
}

ValueId log_sum_exp(Call& c, ValueId x, const Shape& axes) {
  x = as_real(c, x);
  // The largest is taken out so that no exponential overflows, unless it is infinite and would leave NaN.
  const ValueId largest = c.reduce(Kind::max, x, axes);
  const ValueId infinity = c.scalar(std::numeric_limits<double>::infinity(), x);
  const ValueId finite = c.less(c.apply(Fn::abs, {largest}), infinity);
  const ValueId shift = c.select(finite, largest, c.scalar(0, x));
  return c.add(log_sum(c, c.apply(Fn::exp, {c.sub(x, shift)}), axes), shift);
}

template <Kind kind>
ValueId best_index(Call& c) {
  const ValueId x = c.input(0);
  const int64_t axis = checked_axis(c.integer("axis", 0), c.rank(x));
  const bool last = c.flag("select_last_index");
  ValueId index = c.reduce(kind, last ? c.reversed(x, axis) : x, {axis});
  if (last) index = c.sub(c.scalar(c.shape(x)[axis] - 1, index), index);
  return c.flag("keepdims", true) ? index : c.squeeze(index, {axis});
}

ValueId cumulative_sum(Call& c) {
  const ValueId x = c.input(0);
  const int64_t axis = checked_axis(c.known_integer(1, "axis"), c.rank(x));
  return c.emit(CumSum{axis, c.flag("exclusive"), c.flag("reverse")}, {x});
}

/// Each round doubles the number of elements that a product spans.
ValueId cumulative_product(Call& c) {
  ValueId x = c.widened(c.input(0));
  const int64_t axis = checked_axis(c.known_integer(1, "axis"), c.rank(x)), length = c.shape(x)[axis];
  const bool reverse = c.flag("reverse");
  const auto delayed = [&](int64_t by) {
    Pad ones{.begin = Shape(c.rank(x), 0), .end = Shape(c.rank(x), 0), .value = 1};
    (reverse ? ones.end : ones.begin)[axis] = by;
    return c.slice(c.emit(ones, {x}), axis, reverse ? by : 0, length);
  };
  if (c.flag("exclusive")) x = delayed(1);
  for (int64_t span = 1; span < length; span *= 2) x = c.mul(x, delayed(span));
  return c.cast(x, c.type(c.input(0)));
}

ValueId top_k(Call& c) {
  const ValueId x = c.input(0);
  const int64_t axis = checked_axis(c.integer("axis", -1), c.rank(x));
  c.irrelevant("sorted");  // Any order will do if it is not set.
  const Size count = c.opset() < 10
                         ? Size(c.required<int64_t>("k"))
                         : c.size_input(1, "K",
                                        {.most = most_elements,
                                         .typical = std::min<int64_t>(c.shape(x)[axis].typical(), 64)});
  const bool largest = c.flag("largest", true);
  const ValueId indices = c.emit(Top{axis, count, largest}, {x});
  c.set_output(1, indices);
  return c.emit(Gather{axis, true}, {x, indices});
}

constexpr Converter reduce_table[] = {
    {"ArgMax", best_index<Kind::arg_max>},
    {"ArgMin", best_index<Kind::arg_min>},
    {"CumProd", cumulative_product},
    {"CumSum", cumulative_sum},
    {"ReduceL1", reduction<sum_of_sizes>},
    {"ReduceL2", reduction<length>},
    {"ReduceLogSum", reduction<log_sum>},
    {"ReduceLogSumExp", reduction<log_sum_exp>},
    {"ReduceMax", reduction<plain<Kind::max>>},
    {"ReduceMean", reduction<plain<Kind::mean>>},
    {"ReduceMin", reduction<plain<Kind::min>>},
    {"ReduceProd", reduction<plain<Kind::prod>>},
    {"ReduceSum", reduction<plain<Kind::sum>, 13>},
    {"ReduceSumSquare", reduction<sum_of_squares>},
    {"TopK", top_k},
};

}  // namespace

std::span<const Converter> reduce_converters() { return reduce_table; }

}  // namespace ridgeline::importer
