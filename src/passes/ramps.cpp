#include "passes/ramps.h"

#include <algorithm>
#include <cmath>

#include "base/strides.h"

namespace ridgeline::passes {
namespace {

/// More nodes than any model has between a range and its use.
constexpr int most_ramp_steps = 14;

/// As it is broadcast.
std::optional<Ramp> spread(const std::optional<Ramp>& own, const Sizes& from, const Sizes& to) {
  if (!own) return std::nullopt;
  Ramp ramp{own->first, Sizes(to.size())};
  const size_t added = to.size() - from.size();
  for (size_t i = 0; i < from.size(); ++i) {
    if (own->steps[i] != 0 && from[i] != to[added + i]) return std::nullopt;
    ramp.steps[added + i] = own->steps[i];
  }
  return ramp;
}

/// Nothing if the Reshape does more than add and drop dimensions of size 1.
std::optional<Ramp> reshaped(const std::optional<Ramp>& own, const Sizes& from, const Sizes& to) {
  if (!own) return std::nullopt;
  Ramp ramp{own->first, Sizes(to.size())};
  size_t axis = 0;
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] == 1) continue;
    while (axis < to.size() && to[axis] == 1) ++axis;
    if (axis == to.size() || to[axis] != from[i]) return std::nullopt;
    ramp.steps[axis++] = own->steps[i];
  }
  return ramp;
}

std::optional<Ramp> own_ramp(const Rewriter& graph, ValueId id, int depth) {
  if (depth <= 0 || graph.type(id) != DType::i64) return std::nullopt;
  const Sizes shape = graph.shape(id);
  if (const std::optional<double> number = scalar_of(graph, id); number && std::abs(*number) < 0x1p31)
    return Ramp{static_cast<int64_t>(*number), Sizes(shape.size())};
  if (const auto* iota = graph.made_by<Iota>(id)) return Ramp{iota->start, {Size(iota->count == 1 ? 0 : 1)}};
  const auto operand = [&](ValueId part) {
    return spread(own_ramp(graph, part, depth - 1), graph.shape(part), shape);
  };
  if (graph.made_by<Expand>(id)) return operand(graph.producer(id)->inputs[0]);
  if (graph.made_by<Reshape>(id)) {
    const ValueId input = graph.producer(id)->inputs[0];
    return reshaped(own_ramp(graph, input, depth - 1), graph.shape(input), shape);
  }
  const std::optional<Call> call = call_of(graph, id);
  if (!call || (call->fn != Fn::add && call->fn != Fn::sub && call->fn != Fn::mul)) return std::nullopt;
  const std::optional<Ramp> a = operand(call->operands[0]), b = a ? operand(call->operands[1]) : std::nullopt;
  if (!b) return std::nullopt;
  if (call->fn != Fn::mul) return summed(*a, call->fn == Fn::add ? 1 : -1, *b);
  if (!all_are(a->steps, 0) && !all_are(b->steps, 0)) return std::nullopt;
  Ramp product = all_are(a->steps, 0) ? summed(*b, a->first - 1, *b) : summed(*a, b->first - 1, *a);
  // Larger numbers, as in a hash, may wrap around.
  const auto is_small = [](const Size& size) { return std::abs(size.generic()) < int64_t{1} << 31; };
  if (!is_small(product.first) || !std::ranges::all_of(product.steps, is_small)) return std::nullopt;
  return product;
}

/// Nothing if the sign of a step may vary.
std::optional<Size> least_of(const Ramp& ramp, const Sizes& shape) {
  Size least = ramp.first;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (surely_at_most(0, ramp.steps[axis])) continue;
    if (!surely_at_most(ramp.steps[axis], 0)) return std::nullopt;
    least += ramp.steps[axis] * (shape[axis] - 1);
  }
  return least;
}

bool is_never_negative(const Ramp& ramp, const Sizes& shape) {
  const std::optional<Size> least = least_of(ramp, shape);
  return least && surely_at_most(0, *least);
}

/// Indices that end at `end`, along an axis of `size`.
struct Span {
  Size end, size;
  bool operator==(const Span&) const = default;
};

/// Indices into `entries`, which are never negative. GatherND spells them as a sum, each of whose terms is
/// past all entries if its own index is past its axis. Those `checks` are gathered, and taken to pass.
std::optional<Ramp> checked_ramp(const Rewriter& graph, ValueId id, const Size& entries,
                                 std::vector<Span>& checks, int depth) {
  const Sizes shape = graph.shape(id);
  if (std::optional<Ramp> plain = own_ramp(graph, id, depth); plain || depth <= 0)
    return plain && is_never_negative(*plain, shape) ? plain : std::nullopt;
  const auto inner = [&](ValueId part) { return checked_ramp(graph, part, entries, checks, depth - 1); };
  const auto operand = [&](ValueId part) { return spread(inner(part), graph.shape(part), shape); };
  if (graph.made_by<Expand>(id)) return operand(graph.producer(id)->inputs[0]);
  if (graph.made_by<Reshape>(id)) {
    const ValueId input = graph.producer(id)->inputs[0];
    return reshaped(inner(input), graph.shape(input), shape);
  }
  if (const std::optional<Call> sum = call_of(graph, id, Fn::add)) {
    const std::optional<Ramp> a = operand(sum->operands[0]), b = a ? operand(sum->operands[1]) : std::nullopt;
    return b ? std::optional(summed(*a, 1, *b)) : std::nullopt;
  }
  const std::optional<Call> choice = call_of(graph, id, Fn::select);
  const std::optional<Call> test = choice ? call_of(graph, choice->operands[0], Fn::less) : std::nullopt;
  if (!test) return std::nullopt;
  const Ramp zero{0, Sizes(shape.size())};
  const std::optional<Ramp> index = ramp_of(graph, test->operands[0], shape),
                            size = ramp_of(graph, test->operands[1], shape),
                            refusal = ramp_of(graph, choice->operands[2], shape);
  const std::optional<Size> negated = index ? least_of(summed(zero, -1, *index), shape) : std::nullopt;
  if (!negated || !size || size->steps != zero.steps || refusal != Ramp{entries, zero.steps})
    return std::nullopt;
  checks.push_back({1 - *negated, size->first});
  return operand(choice->operands[1]);
}

/// The matrix that `flat` was, if `ramp` goes along its rows and columns from the first. `shape` has no 1.
std::optional<ValueId> matrix_under(const Rewriter& graph, ValueId flat, const Ramp& ramp,
                                    const Sizes& shape) {
  if (!graph.made_by<Reshape>(flat) || graph.count(flat) != graph.shape(flat)[0]) return std::nullopt;
  const ValueId matrix = graph.producer(flat)->inputs[0];
  const Sizes sizes = graph.shape(matrix);
  if (sizes.size() != 2 || ramp != Ramp{0, {sizes[1], 1}}) return std::nullopt;
  const bool spills = surely_at_most(sizes[0] + 1, shape[0]) || surely_at_most(sizes[1] + 1, shape[1]);
  return spills ? std::nullopt : std::optional(matrix);
}

}  // namespace

std::optional<Ramp> ramp_of(const Rewriter& graph, ValueId id, const Sizes& shape) {
  return spread(own_ramp(graph, id, most_ramp_steps), graph.shape(id), shape);
}

Ramp summed(Ramp a, const Size& factor, const Ramp& b) {
  a.first += factor * b.first;
  for (size_t i = 0; i < a.steps.size(); ++i) a.steps[i] += factor * b.steps[i];
  return a;
}

ValueId settled_comparison(Rewriter& graph, const Call& call) {
  if (call.fn != Fn::less && call.fn != Fn::less_equal) return no_value;
  const Sizes shape = graph.shape(call.node->outputs[0]);
  const std::optional<Ramp> low = ramp_of(graph, call.operands[0], shape);
  const std::optional<Ramp> high = low ? ramp_of(graph, call.operands[1], shape) : std::nullopt;
  if (!high) return no_value;
  Ramp margin = summed(*high, -1, *low), shortfall = summed(*low, -1, *high);
  (call.fn == Fn::less ? margin : shortfall).first -= 1;
  if (is_never_negative(margin, shape)) return graph.add_scalar(1, DType::boolean);
  return is_never_negative(shortfall, shape) ? graph.add_scalar(0, DType::boolean) : no_value;
}

ValueId gather_as_slice(Rewriter& graph, const Node& node, const Gather& gather) {
  const ValueId data = node.inputs[0], indices = node.inputs[1];
  const Size entries = graph.shape(data)[gather.axis], count = graph.count(indices);
  std::vector<Span> checks;
  std::optional<Ramp> ramp = checked_ramp(graph, indices, entries, checks, most_ramp_steps);
  if (gather.elements || !ramp) return no_value;
  Sizes shape = graph.shape(indices);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) shape.erase(shape.begin() + axis), ramp->steps.erase(ramp->steps.begin() + axis);
  }
  // Each call checks that a slice lies within its whole, which refuses what the indices would if there are
  // any.
  ValueId part = no_value;
  if (const auto matrix = gather.axis == 0 ? matrix_under(graph, data, *ramp, shape) : std::nullopt) {
    const Span rows{shape[0], graph.shape(*matrix)[0]}, columns{shape[1], graph.shape(*matrix)[1]};
    const bool stays_in_rows = std::erase(checks, columns) > 0 || surely_at_most(columns.end, columns.size);
    std::erase(checks, rows);
    if (stays_in_rows && checks.empty())
      part = graph.slice(graph.slice(*matrix, 0, 0, rows.end, node.sources), 1, 0, columns.end, node.sources);
  } else if (const Span all{ramp->first + count, entries}; !surely_at_most(entries + 1, all.end)) {
    std::erase(checks, all);
    if (ramp->steps == row_major_strides(shape) && checks.empty())
      part = graph.slice(data, gather.axis, ramp->first, count, node.sources);
  }
  return part == no_value ? no_value : graph.reshape(part, graph.shape(node.outputs[0]), node.sources);
}

}  // namespace ridgeline::passes
