#include "passes/shrink_masks.h"

#include <cmath>

#include "passes/constant_facts.h"
#include "passes/match.h"
#include "passes/open_bands.h"

namespace ridgeline::passes {
namespace {

/// More nodes than any model's mask has between it and its band.
constexpr int most_mask_steps = 4;

/// Takes bands out of one attention's mask, and makes them its window.
class BandRemover {
 public:
  BandRemover(Rewriter& graph, const Node& layer, Attention& attention)
      : graph_(graph),
        queries_(graph.shape(layer.inputs[Attention::q])[2]),
        keys_(graph.shape(layer.inputs[Attention::k])[2]),
        attention_(attention) {}

  /// Alone, a band leaves every row a key, so any number up to `hiding` hides the rest.
  bool take_whole(ValueId mask, double hiding) {
    const std::optional<ConstantFacts::Band> band = band_in(mask);
    const bool was_bounded =
        attention_.behind != Attention::unbounded || attention_.farthest_ahead() != Attention::unbounded;
    return band && band->seen == 0 && (was_bounded ? band->hidden == -INFINITY : band->hidden <= hiding) &&
           take(*band);
  }

  /// If the mask is -inf outside a band, one that equals it inside and lacks that band. A finite number will
  /// not do: in a row that is all masked, the keys outside would then get weight too.
  ValueId without_band(ValueId mask, int steps) {
    if (const auto band = band_in(mask))
      return band->hidden == -INFINITY && take(*band) ? graph_.add_scalar(band->seen, graph_.type(mask))
                                                      : no_value;
    const std::optional<Call> call = call_of(graph_, mask);
    if (!call || steps == 0) return no_value;
    for (size_t side = 0; side < call->operands.size(); ++side) {
      std::vector<ValueId> operands = call->operands;
      ValueId rest = no_value;
      if (call->fn == Fn::add) {
        rest = operands[side] = without_band(operands[side], steps - 1);
      } else if (call->fn == Fn::select && side > 0 && scalar_of(graph_, operands[side]) == -INFINITY) {
        rest = operands[0] = condition_without_band(operands[0], side == 1, most_mask_steps);
        if (rest == no_value) {
          operands[0] = call->operands[0];
          rest = operands[3 - side] = without_band(operands[3 - side], steps - 1);
        }
      }
      if (rest != no_value) return graph_.emit(call->fn, operands, call->node->sources);
    }
    return no_value;
  }

 private:
  std::optional<ConstantFacts::Band> band_in(ValueId id) const {
    if (graph_.is_constant(id)) return facts_of(*graph_.constant(id)).band;
    return queries_.is_fixed() && keys_.is_fixed() ? std::nullopt : open_band_of(graph_, id, queries_, keys_);
  }

  /// False if the window so far is counted from another corner.
  bool take(const ConstantFacts::Band& band) {
    const bool from_end = queries_ != keys_;
    if (attention_.causal && attention_.from_end != from_end) return false;
    attention_.from_end = from_end;
    attention_.behind = std::min(attention_.behind, band.behind.value_or(Attention::unbounded));
    attention_.ahead = std::min(attention_.farthest_ahead(), band.ahead.value_or(Attention::unbounded));
    attention_.causal = attention_.ahead == 0;
    if (attention_.causal) attention_.ahead = Attention::unbounded;
    return true;
  }

  /// What is left of a condition that is `hidden` outside a band, where that no longer matters.
  ValueId condition_without_band(ValueId id, bool hidden, int steps) {
    if (const auto band = band_in(id))
      return (band->hidden != 0) == hidden && take(*band) ? graph_.add_scalar(band->seen, DType::boolean)
                                                          : no_value;
    const auto call = call_of(graph_, id, hidden ? Fn::logical_or : Fn::logical_and);
    for (size_t side = 0; side < 2 && call && steps > 0; ++side) {
      const ValueId rest = condition_without_band(call->operands[side], hidden, steps - 1);
      if (rest != no_value)
        return graph_.emit(call->fn, {rest, call->operands[1 - side]}, call->node->sources);
    }
    return no_value;
  }

  Rewriter& graph_;
  Size queries_, keys_;
  Attention& attention_;
};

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
    BandRemover remover(graph, node, attention);
    const double hiding = target.hiding_mask(node.sources, graph.type(node.outputs[0]));
    if (remover.take_whole(before_broadcast(graph, mask), hiding)) mask = no_value;
    // A window's two bounds may be two terms.
    for (int bound = 0; bound < 2 && mask != no_value; ++bound) {
      const ValueId rest = remover.without_band(before_broadcast(graph, mask), most_mask_steps);
      if (rest != no_value) mask = rest;
    }
  }
  if (mask != no_value && target.on(knobs::shrink_masks, node)) {
    mask = before_broadcast(graph, mask);
    if (const auto constant = graph.constant(mask)) {
      const ConstantFacts& facts = facts_of(*constant);
      for (int64_t axis = 0; axis < std::ssize(facts.varies); ++axis) {
        if (!facts.varies[axis]) mask = graph.slice(mask, axis, 0, 1, node.sources);
      }
      if (facts.varies.size() == 4 && graph.shape(inputs[Attention::q])[0] % facts.period == 0)
        mask = graph.slice(mask, 0, 0, facts.period, node.sources);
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
