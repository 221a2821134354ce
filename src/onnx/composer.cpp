#include "onnx/composer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ir/emit.h"
#include "onnx/limits.h"
#include "onnx/shape_arithmetic.h"
#include "ops/infer.h"
#include "ops/op_sizes.h"

namespace ridgeline::importer {
namespace {

/// Null for an input or a constant. Values are numbered in the order of their nodes.
const Node* producer_of(const Graph& graph, ValueId x) {
  const auto found =
      std::ranges::partition_point(graph.nodes, [&](const Node& node) { return node.outputs.back() < x; });
  return found != graph.nodes.end() && found->outputs.back() == x ? &*found : nullptr;
}

/// The input of the concatenation `whole` that is all that `slice` takes, or `no_value`.
ValueId part_taken_by(const Graph& graph, const Slice& slice, ValueId whole) {
  const Node* node = producer_of(graph, whole);
  const auto* concat = node != nullptr ? std::get_if<Concat>(&node->op) : nullptr;
  if (concat == nullptr || !all_are(slice.steps, 1)) return no_value;
  Sizes starts(slice.starts.size());
  for (const ValueId part : node->inputs) {
    if (slice.starts == starts && slice.sizes == graph[part].shape) return part;
    starts[concat->axis] += graph[part].shape[concat->axis];
  }
  return no_value;
}

}  // namespace

ValueId Composer::constant(Constant constant) { return graph_.add_constant(std::move(constant)); }

ValueId Composer::integer_list(const Sizes& values) {
  if (values.is_fixed())
    return constant(Constant(Tensor::of_integers(DType::i64, {std::ssize(values)}, values)));
  return from_elements({values}, {DType::i64, {std::ssize(values)}});
}

ValueId Composer::from_elements(const KnownElements& elements, const TensorType& type) {
  // These steps would all be followed again, so they go straight to the graph.
  const auto step = [&](Op op, std::vector<ValueId> inputs) {
    return ridgeline::emit(graph_, std::move(op), std::move(inputs), {source_});
  };
  const Sizes values = sizes_.settled(elements.numerators);
  std::vector<ValueId> parts;
  for (const Size& value : values.is_fixed() ? Sizes() : values)
    parts.push_back(value.is_fixed() ? integer_list({value}) : step(Iota{value, 1}, {}));
  ValueId x = parts.empty() ? integer_list(values) : parts.size() == 1 ? parts[0] : step(Concat{0}, parts);
  if (shape(x) != type.shape) x = step(Reshape{type.shape}, {x});
  if (type.type != DType::i64) x = step(Pointwise::cast(DType::i64, type.type), {x});
  if (elements.denominator != 1)
    x = step(Pointwise::apply(Fn::div, {type.type, type.type}),
             {x, scalar(static_cast<double>(elements.denominator), type.type)});
  if (!values.is_fixed()) sizes_.note(x, {values, elements.denominator});
  return x;
}

ValueId Composer::scalar(const Number& value, ValueId like) {
  if (!is_float(type(like)) && value.real != std::trunc(value.real)) {
    throw UserError("it needs the factor {} on {} values. Cast them to a float type first", value.real,
                    name_of(type(like)));
  }
  return scalar(value, type(like));
}

ValueId Composer::scalar(const Number& value, DType type) {
  return value.open.is_fixed() ? add_scalar(graph_, value.real, type)
                               : from_elements({{value.open}}, {type, {}});
}

ValueId Composer::iota(const Size& count, const Size& start) { return emit(Iota{start, count}, {}); }

std::optional<Size> Composer::highest_of(ValueId x, int steps) const {
  if (steps == 0 || type(x) != DType::i64) return std::nullopt;
  const auto is_single = [&](ValueId id) { return element_count(shape(id)) == 1; };
  if (const KnownElements* known = sizes_.known(x); known != nullptr && is_single(x))
    return known->numerators[0];
  if (graph_[x].constant)
    return is_single(x) ? std::optional<Size>(graph_[x].constant->load().integers()[0]) : std::nullopt;
  const Node* node = producer_of(graph_, x);
  if (node == nullptr) return std::nullopt;
  const Op& op = node->op;
  const auto of_input = [&](size_t i) { return highest_of(node->inputs[i], steps - 1); };
  if (const auto* iota = std::get_if<Iota>(&op)) return iota->start + iota->count - 1;
  if (std::holds_alternative<Reshape>(op) || std::holds_alternative<Expand>(op) ||
      std::holds_alternative<Transpose>(op))
    return of_input(0);
  if (const auto* slice = std::get_if<Slice>(&op)) {
    const ValueId part = part_taken_by(graph_, *slice, node->inputs[0]);
    return part == no_value ? std::nullopt : highest_of(part, steps - 1);
  }
  const auto* pointwise = std::get_if<Pointwise>(&op);
  if (pointwise == nullptr || node->inputs.size() != 2) return std::nullopt;
  const size_t single = is_single(node->inputs[1]) ? 1 : 0;
  const auto applies = [&](Fn fn) { return *pointwise == Pointwise::apply(fn, {DType::i64, DType::i64}); };
  const std::optional<Size> number = is_single(node->inputs[single]) ? of_input(single) : std::nullopt;
  const std::optional<Size> other = number ? of_input(1 - single) : std::nullopt;
  if (other && applies(Fn::add)) return *other + *number;
  if (other && applies(Fn::mul) && number->least() >= 0) return *other * *number;
  return std::nullopt;
}

std::optional<int64_t> Composer::filling_of(ValueId x) const {
  const Node* node = producer_of(graph_, x);
  if (node == nullptr || !std::holds_alternative<Expand>(node->op)) return std::nullopt;
  const Value& from = graph_[node->inputs[0]];
  if (!from.constant || element_count(from.shape) != 1) return std::nullopt;
  return from.constant->load().converted(DType::i64).integers()[0];
}

std::optional<Sizes> Composer::broadcast(const Sizes& a, const Sizes& b) const {
  Sizes result = with_rank(a, b.size());
  const Sizes other = with_rank(b, a.size());
  for (size_t i = 0; i < result.size(); ++i) {
    const std::optional<Size> both = sizes_.broadcast(result[i], other[i]);
    if (!both) return std::nullopt;
    result[i] = *both;
  }
  return result;
}

void Composer::conform(std::span<ValueId> operands, size_t kept) {
  std::optional<Sizes> whole = Sizes();
  for (const ValueId x : operands) {
    const Sizes own = x == no_value ? Sizes() : shape(x);
    if (whole && own.size() > kept) whole = broadcast(*whole, {own.begin(), own.end() - kept});
  }
  for (ValueId& x : operands) {
    if (!whole || x == no_value) continue;
    Sizes to = shape(x);
    for (size_t back = 1; back + kept <= to.size(); ++back) {
      if (Size& size = to[to.size() - kept - back]; size != 1) size = (*whole)[whole->size() - back];
    }
    if (to != shape(x)) x = ridgeline::emit(graph_, Expand{to}, {x}, {source_});
  }
}

ValueId Composer::emit(Op op, std::vector<ValueId> inputs) {
  while (!inputs.empty() && inputs.back() == no_value) inputs.pop_back();
  if (sizes_.has_symbols()) {
    for_each_size(op, [&](Size& size) { size = sizes_.settled(size); });
    if (std::holds_alternative<Pointwise>(op)) conform(inputs, 0);
    if (std::holds_alternative<MatMul>(op)) conform(inputs, 2);
  }
  // The size is checked first, since emitting may compute the result.
  const ValueType output = infer_values(op, graph_.types_of(inputs)).front();
  check_sizes(output.shape, "its result");
  const std::optional<KnownElements> known = known_result(graph_, sizes_, op, inputs, output);
  // A kernel that is given a loop's count of trips as a size would be set up again for each trip.
  if (known && std::ranges::none_of(known->numerators, std::bind_front(&OpenSizes::counts_trips, &sizes_)))
    return from_elements(*known, output);
  const ValueId result = ridgeline::emit(graph_, std::move(op), std::move(inputs), {source_});
  if (known) sizes_.note(result, *known);
  return result;
}

std::vector<ValueId> Composer::emit_all(Op op, std::vector<ValueId> inputs) {
  const bool ends_segment = is_control(op);
  // What a body assumes of the values that enter it need hold only if it runs.
  if (ends_segment && !std::holds_alternative<Enter>(op)) sizes_.record(source_);
  const std::vector<ValueId> outputs =
      ridgeline::emit_all(graph_, std::move(op), std::move(inputs), {source_});
  if (ends_segment) sizes_.next_segment();
  return outputs;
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

ValueId Composer::scaled(ValueId x, const Number& factor) {
  return factor.is(1) ? x : mul(x, scalar(factor, x));
}

ValueId Composer::clamped(ValueId x, const Number& low, const Number& high) {
  x = apply(Fn::max, {x, scalar(low, x)});
  return apply(Fn::min, {x, scalar(high, x)});
}

ValueId Composer::between(ValueId x, const Number& low, const Number& high) {
  const ValueId above = apply(Fn::less_equal, {scalar(low, x), x});
  return both(above, apply(Fn::less_equal, {x, scalar(high, x)}));
}

ValueId Composer::cast(ValueId x, DType to) {
  return type(x) == to ? x : emit(Pointwise::cast(type(x), to), {x});
}

ValueId Composer::widened(ValueId x) { return computes_in_f32(type(x)) ? cast(x, DType::f32) : x; }

ValueId Composer::reshape(ValueId x, const Sizes& to) {
  check_sizes(to, "its result");
  return shape(x) == to ? x : emit(Reshape{to}, {x});
}

ValueId Composer::transpose(ValueId x, const Shape& order) {
  return order == axis_range(0, rank(x)) ? x : emit(Transpose{order}, {x});
}

ValueId Composer::expand(ValueId x, const Sizes& to) {
  check_sizes(to, "its result");
  return shape(x) == to ? x : emit(Expand{to}, {x});
}

ValueId Composer::slice(ValueId x, int64_t axis, const Size& start, const Size& size, int64_t step) {
  Slice slice{.starts = Shape(rank(x), 0), .steps = Shape(rank(x), 1), .sizes = shape(x)};
  if (start == 0 && step == 1 && size == slice.sizes[axis]) return x;
  slice.starts[axis] = size != 0 ? start : size;
  slice.steps[axis] = step;
  slice.sizes[axis] = size;
  return emit(std::move(slice), {x});
}

ValueId Composer::reversed(ValueId x, int64_t axis) {
  const Size size = shape(x)[axis];
  return size.most() < 2 ? x : slice(x, axis, size - 1, size, -1);
}

ValueId Composer::squeeze(ValueId x, const Shape& axes) {
  Sizes sizes = shape(x);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) sizes.erase(sizes.begin() + *axis);
  return reshape(x, sizes);
}

ValueId Composer::unsqueeze(ValueId x, int64_t axis) {
  Sizes sizes = shape(x);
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
  const Sizes sizes = shape(x);
  return moved(reshape(x, {sizes[0], sizes[1], heads, sizes[2] / heads}), 2, 1);
}

ValueId Composer::merge_heads(ValueId x) {
  const Sizes sizes = shape(x);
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
  Sizes sizes(rank, 1);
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

Size count_between(const Sizes& shape, int64_t first, int64_t last) {
  return element_count(Sizes{shape.begin() + first, shape.begin() + last});
}

void check_length(const Sizes& values, size_t length, std::string_view name) {
  if (values.size() != length) {
    throw UserError("it needs {} values of '{}', but has {}", length, name, values.size());
  }
}

void check_sizes(const Sizes& shape, std::string_view what) {
  Shape fixed;
  for (const Size& size : shape) fixed.push_back(size.is_fixed() ? int64_t{size} : 1);
  check_size(fixed, what);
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
