#include "passes/fuse_blocks.h"

#include <algorithm>

#include "knobs/fitting_knobs.h"
#include "ops/fusions/depthwise_block.h"
#include "ops/fusions/gated_conv.h"
#include "passes/fuse_loops.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

class BlockFuser {
 public:
  BlockFuser(Graph& graph, const Target& target)
      : graph_(graph), target_(target), producers_(graph.values.size()), users_(graph.values.size()) {
    for (const Port& port : graph.outputs) ++users_[port.value];
    for (Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) {
        if (id != no_value) ++users_[id];
      }
      for (const ValueId id : node.outputs) producers_[id] = &node;
    }
  }

  void run() {
    for (Node& node : graph_.nodes) {
      if (!is_plain(node)) continue;
      if (target_.can.fuses("means") && std::holds_alternative<Reduce>(node.op)) give_means(node);
      if (target_.can.fuses("expansion") && is_depthwise(node)) take_expansion(node);
      if (target_.can.fuses("gate") && is_plain_1x1(node)) take_gate(node);
    }
    std::erase_if(graph_.nodes, [](const Node& node) { return node.outputs.empty(); });
    remove_dead_nodes(graph_);
  }

 private:
  /// Whether the device has blocks in its types, and its images have two dimensions and their channels last.
  bool is_plain(const Node& node) const {
    const auto suits = [&](ValueId id) {
      if (id == no_value) return true;
      const Value& value = graph_[id];
      const bool is_weight = value.constant && id == node.input(Conv::w) && quantised_of(node.op) != nullptr;
      return (target_.can.narrow_blocks ? computes_in_f32(value.type) : value.type == DType::f32) &&
             value.bytes() != 0 && (is_weight || is_channels_last(value.shape, value.layout));
    };
    return (target_.can.narrow_blocks || node.precision == Precision::fp32) &&
           graph_[node.outputs[0]].shape.size() == 4 && std::ranges::all_of(node.inputs, suits) &&
           std::ranges::all_of(node.outputs, suits);
  }

  const Conv* conv_of(const Node& node) const {
    const auto* conv = std::get_if<Conv>(&node.op);
    return conv != nullptr && is_plain(node) && graph_[node.inputs[Conv::w]].constant ? conv : nullptr;
  }
  bool is_depthwise(const Node& node) const {
    const Conv* conv = conv_of(node);
    return conv != nullptr && suits_depthwise_block(*conv, graph_[node.inputs[Conv::w]].shape);
  }
  bool is_plain_1x1(const Node& node) const {
    const Conv* conv = conv_of(node);
    return conv != nullptr && is_1x1(*conv, graph_[node.inputs[Conv::w]].shape) &&
           element_count(conv->strides) == 1;
  }

  /// The producer of the node's first input, if nothing else reads that and `knob` is on for both.
  const Node* absorbable(const Node& node, const Knob& knob) const {
    const Node* producer = users_[node.inputs[0]] == 1 ? producers_[node.inputs[0]] : nullptr;
    return producer != nullptr && target_.on(knob, node) && target_.on(knob, *producer) ? producer : nullptr;
  }

  void take_expansion(Node& node) const {
    const Node* expansion = absorbable(node, knobs::fuse_expansion);
    if (expansion == nullptr || !is_plain_1x1(*expansion) || expansion->input(Conv::residual) != no_value)
      return;
    node.op = DepthwiseBlock{std::get<Conv>(node.op), std::get<Conv>(expansion->op).epilogue}.op();
    node.inputs.resize(DepthwiseBlock::expansion_w, no_value);
    node.inputs[Conv::x] = expansion->inputs[Conv::x];
    node.inputs.insert(node.inputs.end(), {expansion->inputs[Conv::w], expansion->input(Conv::bias)});
    add_sources(node.sources, expansion->sources);
  }

  void take_gate(Node& node) const {
    const Node* product = absorbable(node, knobs::fuse_gate);
    const std::optional<Call> call = product != nullptr ? call_of(*product) : std::nullopt;
    if (!call || call->fn != Fn::mul || !is_plain(*product)) return;
    const Sizes shape = graph_[node.inputs[Conv::x]].shape;
    for (const size_t side : {0, 1}) {
      const ValueId x = call->operands[side], gate = call->operands[1 - side];
      if (graph_[x].shape != shape || graph_[gate].shape != Sizes{shape[0], shape[1], 1, 1}) continue;
      node.op = GatedConv{std::get<Conv>(node.op).epilogue}.op();
      node.inputs.resize(GatedConv::gate, no_value);
      node.inputs[Conv::x] = x;
      node.inputs.push_back(gate);
      return add_sources(node.sources, product->sources);
    }
  }

  /// The mean's node is left with no outputs.
  void give_means(Node& node) {
    Node* producer = producers_[node.inputs[0]];
    if (std::get<Reduce>(node.op) != Reduce{Reduce::Kind::mean, {2, 3}} || producer == nullptr ||
        producer->outputs.size() != 1 || !target_.on(knobs::fuse_means, node) ||
        !target_.on(knobs::fuse_means, *producer)) {
      return;
    }
    std::optional<DepthwiseBlock> block = DepthwiseBlock::of(producer->op);
    if (is_depthwise(*producer)) block = {std::get<Conv>(producer->op)};
    if (!block) return;
    block->keep_means = true;
    producer->op = block->op();
    producers_[node.outputs[0]] = producer;
    producer->outputs.push_back(node.outputs[0]);
    add_sources(producer->sources, node.sources);
    node.outputs.clear();
  }

  Graph& graph_;
  const Target& target_;
  std::vector<Node*> producers_;
  std::vector<int> users_;
};

}  // namespace

void fuse_blocks(Graph& graph, const Target& target) { BlockFuser(graph, target).run(); }

Route without_blocks(const Route& route) {
  return without_fused_layers(route)
      .with(knobs::fuse_expansion, "off")
      .with(knobs::fuse_means, "off")
      .with(knobs::fuse_gate, "off")
      .with(knobs::fuse_programs, "off")
      .with(knobs::concat_views, "off");
}

Route with_plain_layers() {
  return without_blocks(Route()
                            .with(knobs::merge_branches, "off")
                            .with(knobs::merge_matmuls, "off")
                            .with(knobs::reorder_projections, "off")
                            .with(knobs::fuse_qdq, "off"));
}

}  // namespace ridgeline::passes
