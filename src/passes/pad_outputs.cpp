#include "passes/pad_outputs.h"

#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// Padding the inputs of a matmul with fewer outputs costs more than it gains.
constexpr int64_t fewest_outputs_for_a_copy = 128;

ValueId padded(Rewriter& graph, ValueId id, int64_t axis, int64_t extra, const Sources& sources) {
  Pad pad{.begin = Shape(graph.rank(id), 0), .end = Shape(graph.rank(id), 0)};
  pad.end[axis] = extra;
  return graph.emit(std::move(pad), {id}, sources);
}

/// A 16-bit convolution or matmul whose weights can be padded.
struct Paddable {
  const Node& node;
  bool is_conv;

  static std::optional<Paddable> of(const Rewriter& graph, const Node* node, const Target& target) {
    const auto* conv = node != nullptr ? std::get_if<Conv>(&node->op) : nullptr;
    if (node == nullptr || (conv ? conv->groups != 1 : !std::holds_alternative<MatMul>(node->op)) ||
        !graph.is_constant(node->inputs[Conv::w]) || !target.on(knobs::pad_outputs, *node) ||
        !is_16_bit(target.precision(node->sources, graph.type(node->outputs[0])))) {
      return std::nullopt;
    }
    return Paddable{*node, conv != nullptr};
  }

  /// Where the channels are in its input or its output.
  int64_t axis(const Rewriter& graph, ValueId id) const { return is_conv ? 1 : graph.rank(id) - 1; }
  int64_t weights_axis(const Rewriter& graph, bool of_outputs) const {
    return is_conv ? (of_outputs ? 0 : 1) : graph.rank(node.inputs[Conv::w]) - (of_outputs ? 1 : 2);
  }
  int64_t channels(const Rewriter& graph, bool of_outputs) const {
    return graph.shape(node.inputs[Conv::w])[weights_axis(graph, of_outputs)];
  }

  /// The layer with further outputs, which are its epilogue of 0. `no_value` if it cannot have them.
  ValueId with_outputs(Rewriter& graph, int64_t extra) const {
    std::vector<ValueId> inputs = node.inputs;
    inputs.resize(Conv::residual + 1, no_value);
    ValueId &w = inputs[Conv::w], &bias = inputs[Conv::bias];
    if ((bias != no_value && !graph.is_constant(bias)) || inputs[Conv::residual] != no_value) return no_value;
    w = padded(graph, w, weights_axis(graph, true), extra, node.sources);
    if (bias != no_value) bias = padded(graph, bias, 0, extra, node.sources);
    return graph.emit(node.op, inputs, node.sources);
  }
};

ValueId pad_inputs(Rewriter& graph, const Paddable& layer, const Target& target) {
  const int64_t channels = layer.channels(graph, false), multiple = target.can.channel_multiple;
  const int64_t extra = round_up(channels, multiple) - channels;
  if (extra == 0 || channels < multiple) return no_value;
  std::vector<ValueId> inputs = layer.node.inputs;
  const ValueId x = inputs[Conv::x];
  const std::optional<Paddable> maker = Paddable::of(graph, graph.producer(x), target);
  ValueId wide = maker && maker->is_conv == layer.is_conv && graph.users(x) == 1
                     ? maker->with_outputs(graph, extra)
                     : no_value;
  if (wide == no_value) {
    // Half of the multiple already suits the kernel that starts sooner.
    if (2 * channels % multiple == 0 ||
        (!layer.is_conv && layer.channels(graph, true) < fewest_outputs_for_a_copy))
      return no_value;
    wide = padded(graph, x, layer.axis(graph, x), extra, layer.node.sources);
  }
  inputs[Conv::x] = wide;
  inputs[Conv::w] =
      padded(graph, inputs[Conv::w], layer.weights_axis(graph, false), extra, layer.node.sources);
  return graph.emit(layer.node.op, inputs, layer.node.sources);
}

}  // namespace

void pad_outputs(Graph& graph, const Target& target) {
  if (target.can.channel_multiple == 1) return;
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<Paddable> layer = Paddable::of(rewriter, &node, target);
    return layer ? pad_inputs(rewriter, *layer, target) : no_value;
  });
  const std::vector<bool> dense_for_layers = read_densely(graph, false);
  const std::vector<bool> dense = read_densely(graph, true);
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<Paddable> layer = Paddable::of(rewriter, &node, target);
    if (!layer) return no_value;
    const ValueId output = node.outputs[0];
    const DType type = rewriter.type(output);
    const bool costs_a_copy =
        storage_type(target.precision(node.sources, type)) == type ? dense[output] : dense_for_layers[output];
    const int64_t channels = layer->channels(rewriter, true);
    const int64_t extra = round_up(channels, target.can.channel_multiple) - channels;
    const ValueId wide = extra == 0 || costs_a_copy ? no_value : layer->with_outputs(rewriter, extra);
    return wide == no_value ? wide
                            : rewriter.slice(wide, layer->axis(rewriter, wide), 0, channels, node.sources);
  });
}

}  // namespace ridgeline::passes
