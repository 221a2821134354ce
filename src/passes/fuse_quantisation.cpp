#include "passes/fuse_quantisation.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/strides.h"
#include "knobs/fitting_knobs.h"
#include "ops/fusions/depthwise_block.h"
#include "ops/fusions/fused_norm.h"
#include "passes/match.h"
#include "passes/quantised_layer.h"

namespace ridgeline::passes {
namespace {

class Fuser {
 public:
  Fuser(Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        producers_(graph.values.size()),
        readers_(graph.values.size()),
        feeds_8_bits_(graph.values.size()) {
    for (const Port& port : graph.outputs) ++readers_[graph.storage_of(port.value)];
    for (Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) {
        if (id != no_value && !is_view(node.op)) ++readers_[graph.storage_of(id)];
      }
      for (const ValueId id : node.outputs) producers_[id] = &node;
      if (is_8_bit(node.precision)) feeds_8_bits_[graph.storage_of(node.inputs[0])] = true;
    }
  }

  void run() {
    std::map<const Node*, std::vector<Node>> replacements;
    for (const Node& node : graph_.nodes) {
      if (!is_quantiser(node)) continue;
      if (std::vector<Node> views = fuse(node); !views.empty()) replacements[&node] = std::move(views);
    }
    std::vector<Node> nodes;
    for (Node& node : graph_.nodes) {
      const auto found = replacements.find(&node);
      if (found == replacements.end()) {
        nodes.push_back(std::move(node));
      } else {
        std::ranges::move(found->second, std::back_inserter(nodes));
      }
    }
    // Views of what the quantisers wrote now show what they themselves show.
    for (Value& value : graph_.values) {
      if (value.storage != no_value) value.storage = graph_.storage_of(value.storage);
    }
    graph_.nodes = std::move(nodes);
    remove_dead_nodes(graph_);
  }

 private:
  /// Whether the node quantises all of some storage, in place for place, for an 8-bit layer.
  bool is_quantiser(const Node& node) const {
    if (node.inputs.size() != 3 || !feeds_8_bits_[node.outputs[0]]) return false;
    const Value& from = graph_[node.inputs[0]];
    const Value& to = graph_[node.outputs[0]];
    return node.op == Op(Pointwise::quantise(from.type, to.type)) && from.shape == to.shape &&
           from.offset == 0 && from.bytes() == graph_[graph_.storage_of(node.inputs[0])].bytes() &&
           same_places(from.shape, from.layout, to.layout) && graph_[node.inputs[1]].constant &&
           graph_[node.inputs[2]].constant && element_count(graph_[node.inputs[2]].shape) == 1;
  }

  bool has_own_kernel(const Node& product) const {
    const Value& x = graph_[product.inputs[Conv::x]];
    const ValueId bias = product.input(Conv::bias);
    if (!is_16_bit(product.precision) || !graph_[product.inputs[Conv::w]].constant || x.offset % 8 != 0 ||
        (bias != no_value && !graph_[bias].constant)) {
      return false;
    }
    const Sizes& weights = graph_[product.inputs[Conv::w]].shape;
    const auto* conv = std::get_if<Conv>(&product.op);
    if (conv == nullptr)
      return weights.size() == 2 && is_row_major(x.shape, x.layout) && suits_tensor_cores(graph_, product);
    return is_channels_last(x.shape, x.layout) &&
           (suits_tensor_cores(graph_, product) ||
            (suits_depthwise_block(*conv, weights) && conv->dilations[1] <= 8));
  }

  /// The shape of the `output_scales` that the node may be given, or nothing. They step along the innermost
  /// dimensions of its output.
  std::optional<Shape> scales_shape(const Node& node) const {
    const Value& result = graph_[node.outputs[0]];
    const Sizes& shape = result.shape;
    const bool alone = readers_[node.outputs[0]] == 1;
    if (!target_.can.quantises_in(op_name(node.op))) return std::nullopt;
    if (const Norm* norm = main_as<Norm>(node.op)) {
      const Sizes row(shape.begin() + norm->axis, shape.end());
      if (target_.on(knobs::quantise_in_norms, node) && row.is_fixed()) return Shape(row);
    } else if (std::holds_alternative<Attention>(node.op)) {
      if (alone && target_.on(knobs::quantise_in_attention, node) &&
          same_places(shape, result.layout, {strides_in_order(shape, {0, 2, 1, 3})})) {
        return Shape{shape[1], 1, shape[3]};
      }
    } else if (quantised_of(node.op) != nullptr) {
      if (alone && target_.on(knobs::quantise_in_products, node) && has_own_kernel(node))
        return Shape{shape[channel_axis(node, shape)]};
    }
    return std::nullopt;
  }

  /// The quantiser's constant `index` for each of the `count` innermost elements, or nothing if it varies
  /// in another way.
  std::optional<std::vector<double>> along_channels(const Node& quantiser, size_t index,
                                                    int64_t count) const {
    const Value& from = graph_[quantiser.inputs[0]];
    const Value& constant = graph_[quantiser.inputs[index]];
    std::vector<double> values = constant.constant->load().reals();
    if (values.size() == 1) return std::vector<double>(count, values[0]);
    const auto axis = std::ranges::find(constant.shape, Size(count)) - constant.shape.end();
    if (std::ssize(values) != count || axis == 0 || from.layout.strides.end()[axis] != 1) return std::nullopt;
    return values;
  }

  /// Returns the views that take the quantiser's place, or none if it stays.
  std::vector<Node> fuse(const Node& quantiser) {
    const ValueId floats = graph_.storage_of(quantiser.inputs[0]);
    Node* producer = producers_[floats];
    if (producer == nullptr || producer->outputs[0] != floats || !computes_in_f32(graph_[floats].type))
      return {};
    const std::optional<Shape> shape = scales_shape(*producer);
    auto scales = shape ? along_channels(quantiser, 1, element_count(*shape)) : std::nullopt;
    if (!scales) return {};
    for (double& step : *scales) step = 1 / step;
    const std::vector<double> zeros = *along_channels(quantiser, 2, element_count(*shape));

    const DType type = graph_[quantiser.outputs[0]].type;
    const ValueId levels = like(floats, type);
    producer->inputs.resize(*output_scales_index(producer->op), no_value);
    producer->inputs.push_back(graph_.add_constant(Constant(Tensor::of_reals(DType::f32, *shape, *scales))));
    if (zeros[0] != 0)
      producer->inputs.push_back(graph_.add_constant(Constant(Tensor::of_reals(DType::f32, *shape, zeros))));
    producer->outputs[0] = levels;
    if (std::optional<FusedNorm> fused = FusedNorm::of(producer->op)) {
      fused->norm.output = type;
      fused->keep_floats = readers_[floats] > 1;
      if (fused->keep_floats) producer->outputs.push_back(floats);
      producer->op = fused->op();
    } else if (auto* attention = std::get_if<Attention>(&producer->op)) {
      attention->output = type;
    } else {
      quantised_of(producer->op)->output = type;
    }
    return views_of(levels, quantiser);
  }

  ValueId like(ValueId id, DType type) {
    Value value = graph_[id];
    value.type = type;
    graph_.values.push_back(std::move(value));
    return static_cast<ValueId>(graph_.values.size() - 1);
  }

  /// The views between the floats and their quantiser, but of `levels`, and ending in the quantiser's output.
  std::vector<Node> views_of(ValueId levels, const Node& quantiser) {
    std::vector<Node> views{
        {Reshape{graph_[quantiser.outputs[0]].shape}, {}, quantiser.outputs, quantiser.sources}};
    for (ValueId id = quantiser.inputs[0]; graph_[id].storage != no_value; id = producers_[id]->inputs[0]) {
      views.push_back(*producers_[id]);
      views.back().outputs = {like(id, graph_[levels].type)};
    }
    std::ranges::reverse(views);
    ValueId last = levels;
    for (Node& view : views) {
      view.inputs = {std::exchange(last, view.outputs[0])};
      graph_[last].storage = levels;
    }
    return views;
  }

  Graph& graph_;
  const Target& target_;
  std::vector<Node*> producers_;
  /// By storage: how many layers and ports read it, and whether an 8-bit layer multiplies it.
  std::vector<int> readers_;
  std::vector<bool> feeds_8_bits_;
};

}  // namespace

void fuse_quantisation(Graph& graph, const Target& target) {
  const auto has_8_bits = [](const Node& node) { return is_8_bit(node.precision); };
  if (std::ranges::any_of(graph.nodes, has_8_bits)) Fuser(graph, target).run();
}

}  // namespace ridgeline::passes
