#include "passes/shrink_masks.h"

#include <cmath>

#include "passes/constant_facts.h"
#include "passes/match.h"
#include "passes/open_triangles.h"

namespace ridgeline::passes {
namespace {

/// More nodes than any model's mask has between it and its triangle.
constexpr int most_mask_steps = 4;

/// `layer` is the attention that the mask is for.
std::optional<ConstantFacts::Triangle> triangle_of(const Rewriter& graph, ValueId id, const Node& layer) {
  if (graph.is_constant(id)) return facts_of(*graph.constant(id)).triangle;
  const Size queries = graph.shape(layer.inputs[Attention::q])[2];
  if (queries.is_fixed() || queries != graph.shape(layer.inputs[Attention::k])[2]) return std::nullopt;
  return open_triangle_of(graph, id, queries);
}

/// What is left of a condition that is known to be `hidden` above the diagonal, where that no longer matters.
ValueId condition_without_triangle(Rewriter& graph, ValueId id, const Node& layer, bool hidden, int steps) {
  if (const auto triangle = triangle_of(graph, id, layer)) {
    return (triangle->hidden != 0) == hidden ? graph.add_scalar(triangle->seen, DType::boolean) : no_value;
  }
  const auto call = call_of(graph, id, hidden ? Fn::logical_or : Fn::logical_and);
  for (size_t side = 0; side < 2 && call && steps > 0; ++side) {
    const ValueId rest = condition_without_triangle(graph, call->operands[side], layer, hidden, steps - 1);
    if (rest != no_value) return graph.emit(call->fn, {rest, call->operands[1 - side]}, call->node->sources);
  }
  return no_value;
}

/// If the mask is -inf above the diagonal, one that equals it elsewhere and holds no triangle. A finite
/// number will not do: in a row that is all masked, the keys above the diagonal would then get weight too.
ValueId without_triangle(Rewriter& graph, ValueId mask, const Node& layer, int steps) {
  if (const auto triangle = triangle_of(graph, mask, layer)) {
    return triangle->hidden == -INFINITY ? graph.add_scalar(triangle->seen, graph.type(mask)) : no_value;
  }
  const std::optional<Call> call = call_of(graph, mask);
  if (!call || steps == 0) return no_value;
  for (size_t side = 0; side < call->operands.size(); ++side) {
    std::vector<ValueId> operands = call->operands;
    ValueId rest = no_value;
    if (call->fn == Fn::add) {
      rest = operands[side] = without_triangle(graph, operands[side], layer, steps - 1);
    } else if (call->fn == Fn::select && side > 0 && scalar_of(graph, operands[side]) == -INFINITY) {
      rest = operands[0] = condition_without_triangle(graph, operands[0], layer, side == 1, most_mask_steps);
      if (rest == no_value) {
        operands[0] = call->operands[0];
        rest = operands[3 - side] = without_triangle(graph, operands[3 - side], layer, steps - 1);
      }
    }
    if (rest != no_value) return graph.emit(call->fn, operands, call->node->sources);
  }
  return no_value;
}

/// The mask under the Expands, and the Reshapes that only add dimensions in front.
ValueId before_broadcast(const Rewriter& graph, ValueId mask) {
  while (graph.made_by<Expand>(mask) || graph.made_by<Reshape>(mask)) {
    const ValueId input = graph.producer(mask)->inputs[0];
    if (graph.made_by<Reshape>(mask) && with_rank(graph.shape(input), graph.rank(mask)) != graph.shape(mask))
      break;
    if (!broadcast_shapes(graph.shape(mask), graph.shape(input))) break;
    mask = input;
  }
  return mask;
}

ValueId shrink(Rewriter& graph, const Node& node, Attention attention, const Target& target) {
  std::vector<ValueId> inputs = node.inputs;
  inputs.resize(Attention::mask + 1, no_value);
  ValueId& mask = inputs[Attention::mask];
  if (mask != no_value && target.on(knobs::causal_masks, node)) {
    const ValueId small = before_broadcast(graph, mask);
    // Alone, a triangle leaves every row a key, so any large number hides the rest.
    const auto alone = triangle_of(graph, small, node);
    const double hiding = target.hiding_mask(node.sources, graph.type(node.outputs[0]));
    if (alone && alone->seen == 0 && alone->hidden <= hiding) {
      attention.causal = true;
      mask = no_value;
    } else if (const ValueId rest = without_triangle(graph, small, node, most_mask_steps); rest != no_value) {
      attention.causal = true;
      mask = rest;
    }
  }
  if (mask != no_value && target.on(knobs::shrink_masks, node)) {
    mask = before_broadcast(graph, mask);
    if (const auto constant = graph.constant(mask)) {
      const ConstantFacts& facts = facts_of(*constant);
      for (int64_t axis = 0; axis < std::ssize(facts.varies); ++axis) {
        if (!facts.varies[axis]) mask = graph.slice(mask, axis, 0, 1, node.sources);
      }
      if (facts.uniform_value() == 0.0) mask = no_value;
    }
  }
  if (mask == no_value) {
    attention.zero_masked_rows = attention.selects = false;
  } else {
    mask = graph.reshape(mask, with_rank(graph.shape(mask), 4), node.sources);
  }
  return graph.emit(attention, inputs, node.sources);
}

}  // namespace

void shrink_masks(Graph& graph, const Target& target) {
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* attention = std::get_if<Attention>(&node.op);
    return attention ? shrink(rewriter, node, *attention, target) : no_value;
  });
}

}  // namespace ridgeline::passes
