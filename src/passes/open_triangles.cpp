#include "passes/open_triangles.h"

#include <algorithm>

#include "base/strides.h"
#include "ops/evaluate.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// More nodes than any model has between a range and its mask.
constexpr int most_triangle_steps = 10;

/// Integers that rise evenly along each axis.
struct Ramp {
  Size first;
  Sizes steps;
};

std::optional<Ramp> ramp_of(const Rewriter& graph, ValueId id, int depth);

/// As `id` is broadcast to `shape`.
std::optional<Ramp> spread_ramp(const Rewriter& graph, ValueId id, const Sizes& shape, int depth) {
  const std::optional<Ramp> own = ramp_of(graph, id, depth - 1);
  if (!own) return std::nullopt;
  Ramp ramp{own->first, Sizes(shape.size())};
  const size_t added = shape.size() - own->steps.size();
  for (size_t i = 0; i < own->steps.size(); ++i) {
    if (own->steps[i] != 0 && graph.shape(id)[i] != shape[added + i]) return std::nullopt;
    ramp.steps[added + i] = own->steps[i];
  }
  return ramp;
}

/// `a + factor * b`.
Ramp summed(Ramp a, const Size& factor, const Ramp& b) {
  a.first += factor * b.first;
  for (size_t i = 0; i < a.steps.size(); ++i) a.steps[i] += factor * b.steps[i];
  return a;
}

/// Nothing if the Reshape does more than add and drop dimensions of size 1.
std::optional<Ramp> reshaped_ramp(const Ramp& own, const Sizes& from, const Sizes& to) {
  Ramp ramp{own.first, Sizes(to.size())};
  size_t axis = 0;
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] == 1) continue;
    while (axis < to.size() && to[axis] == 1) ++axis;
    if (axis == to.size() || to[axis] != from[i]) return std::nullopt;
    ramp.steps[axis++] = own.steps[i];
  }
  return ramp;
}

std::optional<Ramp> ramp_of(const Rewriter& graph, ValueId id, int depth) {
  if (depth <= 0 || graph.type(id) != DType::i64) return std::nullopt;
  const Sizes shape = graph.shape(id);
  if (const std::optional<double> number = scalar_of(graph, id); number && std::abs(*number) < 0x1p31)
    return Ramp{static_cast<int64_t>(*number), Sizes(shape.size())};
  if (const auto* iota = graph.made_by<Iota>(id)) return Ramp{iota->start, {Size(iota->count == 1 ? 0 : 1)}};
  if (graph.made_by<Expand>(id)) return spread_ramp(graph, graph.producer(id)->inputs[0], shape, depth);
  if (graph.made_by<Reshape>(id)) {
    const ValueId input = graph.producer(id)->inputs[0];
    const std::optional<Ramp> own = ramp_of(graph, input, depth - 1);
    return own ? reshaped_ramp(*own, graph.shape(input), shape) : std::nullopt;
  }
  const std::optional<Call> call = call_of(graph, id);
  if (!call || (call->fn != Fn::add && call->fn != Fn::sub && call->fn != Fn::mul)) return std::nullopt;
  const std::optional<Ramp> a = spread_ramp(graph, call->operands[0], shape, depth);
  const std::optional<Ramp> b = a ? spread_ramp(graph, call->operands[1], shape, depth) : std::nullopt;
  if (!b) return std::nullopt;
  if (call->fn != Fn::mul) return summed(*a, call->fn == Fn::add ? 1 : -1, *b);
  return all_are(b->steps, 0) ? std::optional(summed(*a, b->first - 1, *a)) : std::nullopt;
}

/// What a comparison of two ramps gives up to the diagonal, if it gives the opposite beyond.
std::optional<bool> compared(const Rewriter& graph, const Call& call, const Size& side) {
  const Sizes shape = graph.shape(call.node->outputs[0]);
  const size_t rank = shape.size();
  if (rank < 2 || shape[rank - 2] != side || shape[rank - 1] != side) return std::nullopt;
  const std::optional<Ramp> low = spread_ramp(graph, call.operands[0], shape, most_triangle_steps);
  const std::optional<Ramp> high = spread_ramp(graph, call.operands[1], shape, most_triangle_steps);
  if (!low || !high) return std::nullopt;
  // It is true where this is not negative.
  Ramp margin = summed(*high, -1, *low);
  if (call.fn == Fn::less) margin.first -= 1;
  for (const bool seen : {true, false}) {
    Sizes steps(rank);
    steps[rank - 2] = seen ? 1 : -1;
    steps[rank - 1] = -steps[rank - 2];
    if (margin.steps == steps && margin.first == (seen ? 0 : -1)) return seen;
  }
  return std::nullopt;
}

/// Its element up to the diagonal and the one beyond, or its only element.
std::optional<Tensor> elements_of(const Rewriter& graph, ValueId id, const Size& side, int depth) {
  if (const std::optional<Constant> constant = graph.constant(id)) return facts_of(*constant).uniform;
  const Node* node = graph.producer(id);
  if (node == nullptr || depth == 0) return std::nullopt;
  const bool adds_dimensions = graph.made_by<Reshape>(id) &&
                               with_rank(graph.shape(node->inputs[0]), graph.rank(id)) == graph.shape(id);
  if (adds_dimensions || graph.made_by<Expand>(id))
    return elements_of(graph, node->inputs[0], side, depth - 1);
  const std::optional<Call> call = call_of(graph, id);
  if (!call) return std::nullopt;
  if (call->fn == Fn::less || call->fn == Fn::less_equal) {
    if (const std::optional<bool> seen = compared(graph, *call, side))
      return Tensor::of_integers(DType::boolean, {2}, Shape{*seen ? 1 : 0, *seen ? 0 : 1});
  }
  OptionalTensors operands;
  for (const ValueId input : node->inputs) {
    if (!operands.emplace_back(elements_of(graph, input, side, depth - 1))) return std::nullopt;
  }
  return evaluate(node->op, operands)[0];
}

}  // namespace

std::optional<ConstantFacts::Triangle> open_triangle_of(const Rewriter& graph, ValueId id, const Size& side) {
  const std::optional<Tensor> both = elements_of(graph, id, side, most_triangle_steps);
  if (!both || both->count() != 2) return std::nullopt;
  return ConstantFacts::Triangle{both->real_at(0), both->real_at(1)};
}

}  // namespace ridgeline::passes
