#include "passes/pad_outputs.h"

#include "passes/match.h"

namespace ridgeline::passes {
namespace {

ValueId padded(Rewriter& graph, ValueId id, int64_t axis, int64_t extra, const Sources& sources) {
  Pad pad{.begin = Shape(graph.rank(id), 0), .end = Shape(graph.rank(id), 0)};
  pad.end[axis] = extra;
  return graph.emit(std::move(pad), {id}, sources);
}

}  // namespace

void pad_outputs(Graph& graph, const Target& target) {
  if (target.can.channel_multiple == 1) return;
  const std::vector<bool> dense_for_layers = read_densely(graph, false);
  const std::vector<bool> dense = read_densely(graph, true);
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* conv = std::get_if<Conv>(&node.op);
    if (conv ? conv->groups != 1 : !std::holds_alternative<MatMul>(node.op)) return no_value;
    const ValueId output = node.outputs[0];
    const DType type = rewriter.type(output);
    const Precision precision = target.precision(node.sources, type);
    const bool costs_a_copy = storage_type(precision) == type ? dense[output] : dense_for_layers[output];
    const int64_t axis = conv ? 1 : rewriter.rank(output) - 1;
    if (!rewriter.is_constant(node.inputs[Conv::w])) return no_value;
    const int64_t channels = rewriter.shape(output)[axis];
    const int64_t extra = round_up(channels, target.can.channel_multiple) - channels;
    std::vector<ValueId> inputs = node.inputs;
    inputs.resize(Conv::residual + 1, no_value);
    ValueId& w = inputs[Conv::w];
    ValueId& bias = inputs[Conv::bias];
    if (extra == 0 || costs_a_copy || !is_16_bit(precision) || !target.on(knobs::pad_outputs, node) ||
        (bias != no_value && !rewriter.is_constant(bias)) || inputs[Conv::residual] != no_value) {
      return no_value;
    }
    w = padded(rewriter, w, conv ? 0 : rewriter.rank(w) - 1, extra, node.sources);
    if (bias != no_value) bias = padded(rewriter, bias, 0, extra, node.sources);
    return rewriter.slice(rewriter.emit(node.op, inputs, node.sources), axis, 0, channels, node.sources);
  });
}

}  // namespace ridgeline::passes
