#include "onnx/composer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ir/emit.h"
#include "onnx/limits.h"
#include "ops/infer.h"

namespace ridgeline::importer {

ValueId Composer::constant(Constant constant) { return graph_.add_constant(std::move(constant)); }

ValueId Composer::integer_list(const Shape& values) {
  return constant(Constant(Tensor::of_integers(DType::i64, {std::ssize(values)}, values)));
}

ValueId Composer::scalar(double value, ValueId like) {
  if (!is_float(type(like)) && value != std::trunc(value)) {
    throw UserError("it needs the factor {} on {} values. Cast them to a float type first", value,
                    name_of(type(like)));
  }
  return add_scalar(graph_, value, type(like));
}

ValueId Composer::scalar(double value, DType type) { return add_scalar(graph_, value, type); }

ValueId Composer::iota(int64_t count) {
  check_size({count}, "its result");
  return constant(Constant(DType::i64, {count}, hash_of(fmt::format("iota {}", count)), [count] {
    const Tensor tensor(DType::i64, {count});
    const std::span<int64_t> elements = tensor.elements<int64_t>();
    std::iota(elements.begin(), elements.end(), int64_t{0});
    return tensor;
  }));
}

ValueId Composer::emit(Op op, std::vector<ValueId> inputs) {
  while (!inputs.empty() && inputs.back() == no_value) inputs.pop_back();
  // The size is checked first, since emitting may compute the result.
  std::vector<std::optional<TensorType>> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != no_value) types[i] = TensorType{type(inputs[i]), shape(inputs[i])};
  }
  check_size(infer_outputs(op, types).front().shape, "its result");
  return ridgeline::emit(graph_, std::move(op), std::move(inputs), {source_});
}

std::vector<ValueId> Composer::emit_all(Op op, std::vector<ValueId> inputs) {
  return ridgeline::emit_all(graph_, std::move(op), std::move(inputs), {source_});
}

ValueId Composer::apply(Fn fn, const std::vector<ValueId>& inputs) {
  std::vector<DType> types;
  for (const ValueId input : inputs) types.push_back(type(input));
  return emit(Pointwise::apply(fn, types), inputs);
}

ValueId Composer::folded(Fn fn, const std::vector<ValueId>& terms) {
  ValueId result = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) result = apply(fn, {result, terms[i]});
  return result;
}

ValueId Composer::scaled(ValueId x, double factor) { return factor == 1 ? x : mul(x, scalar(factor, x)); }

ValueId Composer::clamped(ValueId x, double low, double high) {
  x = apply(Fn::max, {x, scalar(low, x)});
  return apply(Fn::min, {x, scalar(high, x)});
}

ValueId Composer::between(ValueId x, double low, double high) {
  const ValueId above = apply(Fn::less_equal, {scalar(low, x), x});
  return both(above, apply(Fn::less_equal, {x, scalar(high, x)}));
}

ValueId Composer::cast(ValueId x, DType to) {
  return type(x) == to ? x : emit(Pointwise::cast(type(x), to), {x});
}

ValueId Composer::widened(ValueId x) { return computes_in_f32(type(x)) ? cast(x, DType::f32) : x; }

ValueId Composer::reshape(ValueId x, const Shape& to) {
  check_size(to, "its result");
  return shape(x) == to ? x : emit(Reshape{to}, {x});
}

ValueId Composer::transpose(ValueId x, const Shape& order) {
  return order == axis_range(0, rank(x)) ? x : emit(Transpose{order}, {x});
}

ValueId Composer::expand(ValueId x, const Shape& to) {
  check_size(to, "its result");
  return shape(x) == to ? x : emit(Expand{to}, {x});
}

ValueId Composer::slice(ValueId x, int64_t axis, int64_t start, int64_t size, int64_t step) {
  Slice slice{.starts = Shape(rank(x), 0), .steps = Shape(rank(x), 1), .sizes = shape(x)};
  if (start == 0 && step == 1 && size == slice.sizes[axis]) return x;
  slice.starts[axis] = size > 0 ? start : 0;
  slice.steps[axis] = step;
  slice.sizes[axis] = size;
  return emit(std::move(slice), {x});
}

ValueId Composer::reversed(ValueId x, int64_t axis) {
  const int64_t size = shape(x)[axis];
  return size < 2 ? x : slice(x, axis, size - 1, size, -1);
}

ValueId Composer::squeeze(ValueId x, const Shape& axes) {
  Shape sizes = shape(x);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) sizes.erase(sizes.begin() + *axis);
  return reshape(x, sizes);
}

ValueId Composer::unsqueeze(ValueId x, int64_t axis) {
  Shape sizes = shape(x);
  sizes.insert(sizes.begin() + axis, 1);
  return reshape(x, sizes);
}

ValueId Composer::moved(ValueId x, int64_t from, int64_t to) {
  Shape order = axis_range(0, rank(x));
  std::erase(order, from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

ValueId Composer::split_heads(ValueId x, int64_t heads) {
  const Shape sizes = shape(x);
  return moved(reshape(x, {sizes[0], sizes[1], heads, sizes[2] / heads}), 2, 1);
}

ValueId Composer::merge_heads(ValueId x) {
  const Shape sizes = shape(x);
  return reshape(moved(x, 1, 2), {sizes[0], sizes[2], sizes[1] * sizes[3]});
}

ValueId Composer::concat(std::vector<ValueId> parts, int64_t axis) {
  // A kernel takes each part as an argument, and a GPU allows only so many.
  constexpr int64_t most_parts = 128;
  if (parts.size() == 1) return parts.front();
  if (std::ssize(parts) <= most_parts) return emit(Concat{axis}, std::move(parts));
  std::vector<ValueId> groups;
  for (int64_t first = 0; first < std::ssize(parts); first += most_parts) {
    groups.push_back(concat(
        {parts.begin() + first, parts.begin() + std::min(first + most_parts, std::ssize(parts))}, axis));
  }
  return concat(std::move(groups), axis);
}

ValueId Composer::stack(std::vector<ValueId> parts, int64_t axis) {
  for (ValueId& part : parts) {
    checked_axis(axis, rank(part) + 1);
    part = unsqueeze(part, axis);
  }
  return concat(std::move(parts), axis);
}

ValueId Composer::along(ValueId vector, int64_t axis, int64_t rank) {
  Shape sizes(rank, 1);
  sizes[axis] = element_count(shape(vector));
  return reshape(vector, sizes);
}

ValueId Composer::reduce(Reduce::Kind kind, ValueId x, const Shape& axes) {
  return axes.empty() ? x : emit(Reduce{kind, axes}, {x});
}

Shape axis_range(int64_t first, int64_t last) {
  Shape axes(std::max<int64_t>(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

int64_t count_between(const Shape& shape, int64_t first, int64_t last) {
  return element_count({shape.begin() + first, shape.begin() + last});
}

void check_length(const Shape& values, size_t length, std::string_view name) {
  if (values.size() != length) {
    throw UserError("it needs {} values of '{}', but has {}", length, name, values.size());
  }
}

int64_t checked_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) throw UserError("axis {} is out of range for {} dimensions", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Shape checked_axes(Shape axes, int64_t rank) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    *axis = checked_axis(*axis, rank);
    if (std::find(axes.begin(), axis, *axis) != axis) throw UserError("axis {} is listed twice", *axis);
  }
  return axes;
}

}  // namespace ridgeline::importer
