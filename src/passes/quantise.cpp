#include "passes/quantise.h"

#include <ranges>
#include <utility>

#include "ir/emit.h"
#include "knobs/fitting_knobs.h"
#include "passes/choose_quantised.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {
namespace {

/// What the readers of a value need of it.
struct Demand {
  /// Whether one needs floats, or two need different encodings.
  bool floats = false;
  std::optional<Encoding> encoding;
  /// The axes that they take for channels. A view, which may move them, counts as -1.
  std::set<int64_t> axes;
  /// Whether one is a QuantizeLinear, and whether one is not. The model rounds only for the first kind.
  bool rounded = false, unrounded = false;

  void merge(const Demand& other) {
    floats |= other.floats || (encoding && other.encoding && encoding != other.encoding);
    if (!encoding) encoding = other.encoding;
    axes.insert(other.axes.begin(), other.axes.end());
    rounded |= other.rounded;
    unrounded |= other.unrounded;
  }
  bool is_met_by_levels(int64_t axis) const {
    return !floats && encoding && !(rounded && unrounded) &&
           (encoding->factors.empty() || axes == std::set{axis});
  }
};

class Quantiser {
 public:
  Quantiser(Graph& graph, const Target& target, std::map<ValueId, QuantisedChoice> choices)
      : graph_(graph), target_(target), choices_(std::move(choices)), demands_(graph.values.size()) {}

  void run() {
    for (const Node& node : graph_.nodes) {
      if (std::holds_alternative<Conv>(node.op)) convolved_.insert(node.outputs[0]);
    }
    for (const Port& port : graph_.outputs) demands_[port.value].floats = true;
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] != no_value) demands_[node.inputs[i]].merge(demand_of(node, i));
      }
    }
    for (Node& node : std::exchange(graph_.nodes, {})) rewrite(std::move(node));
    remove_dead_nodes(graph_);
  }

 private:
  /// The largest of some levels is the level of the largest. Only a convolution's layout is sure to suit.
  bool pools_levels(const Node& node) const {
    const auto* pool = std::get_if<Pool>(&node.op);
    return pool != nullptr && pool->kind == Pool::Kind::max && convolved_.contains(node.inputs[0]);
  }

  Demand demand_of(const Node& node, size_t index) const {
    if (is_view(node.op) || pools_levels(node)) {
      Demand passed = demands_[node.outputs[0]];
      passed.axes.insert(is_view(node.op) ? -1 : 1);
      return passed;
    }
    if (const auto encoding = own_quantise(graph_, node)) return {.encoding = encoding, .rounded = true};
    const auto choice = choices_.find(node.outputs[0]);
    if (choice == choices_.end()) return {.floats = true};
    Demand demand{.axes = {channel_axis(node, graph_[node.inputs[index]].shape)}, .unrounded = true};
    if (index == Conv::x) {
      demand.encoding = choice->second.input;
    } else {
      demand.floats = index != Conv::residual || !takes_8_bit_residual(graph_, node);
    }
    return demand;
  }

  const Levels* levels_of(ValueId id) const {
    const auto found = levels_.find(id);
    return found != levels_.end() ? &found->second : nullptr;
  }

  const Levels& add_levels(ValueId id, const Encoding& encoding) {
    const ValueId levels = graph_.add_value({encoding.type, graph_[id].shape}, graph_[id].name);
    return levels_[id] = {levels, encoding};
  }

  /// A node on floats that nothing reads any more is left for `remove_dead_nodes`.
  void rewrite(Node node) {
    const ValueId output = node.outputs[0];
    const Levels* input = levels_of(node.input(0));
    if (const auto choice = choices_.find(output); choice != choices_.end()) {
      return rewrite_layer(std::move(node), choice->second);
    }
    if (const auto encoding = own_dequantise(graph_, node)) {
      levels_[output] = {node.inputs[0], *encoding};
    } else if (input != nullptr && (is_view(node.op) || pools_levels(node))) {
      graph_.nodes.push_back({node.op, {input->id}, {add_levels(output, input->encoding).id}, node.sources});
    } else if (input != nullptr && own_quantise(graph_, node) == input->encoding) {
      // The levels are there already, and a view gives them this node's value.
      node.op = Reshape{graph_[output].shape};
      node.inputs = {input->id};
    }
    graph_.nodes.push_back(std::move(node));
  }

  void rewrite_layer(Node layer, const QuantisedChoice& choice) {
    const ValueId output = layer.outputs[0];
    const Levels* given = levels_of(layer.inputs[Conv::x]);
    const Levels input = given != nullptr ? *given : quantised_input(layer, choice.input);
    const Levels* residual = levels_of(layer.input(Conv::residual));
    if (residual != nullptr && !takes_8_bit_residual(graph_, layer)) residual = nullptr;
    const Demand& demand = demands_[output];
    const bool writes_levels = target_.on(knobs::fuse_requantise, layer) &&
                               demand.is_met_by_levels(channel_axis(layer, graph_[output].shape));
    const Levels* written = writes_levels ? &add_levels(output, *demand.encoding) : nullptr;
    Node quantised = quantised_layer(graph_, std::move(layer), input, *choice.weights,
                                     target_.device.weight_bits, residual, written);
    graph_.nodes.push_back(std::move(quantised));
  }

  Levels quantised_input(const Node& layer, const Encoding& encoding) {
    const ValueId x = layer.inputs[Conv::x];
    const Sizes shape = graph_[x].shape;
    const int64_t axis = encoding.factors.empty() ? -1 : channel_axis(layer, shape);
    std::vector<Levels>& made = quantised_[{x, axis}];
    if (const auto found = std::ranges::find(made, encoding, &Levels::encoding); found != made.end())
      return *found;

    Shape steps_shape;
    if (axis >= 0) {
      steps_shape.assign(shape.size(), 1);
      steps_shape[axis] = shape[axis];
    }
    std::vector<double> steps;
    for (int64_t c = 0; c < element_count(steps_shape); ++c) steps.push_back(encoding.step_of(c));
    const ValueId step = graph_.add_constant(Constant(Tensor::of_reals(DType::f32, steps_shape, steps)));
    const ValueId zero = add_scalar(graph_, encoding.zero, DType::f32);
    const ValueId levels =
        emit(graph_, Pointwise::quantise(graph_[x].type, encoding.type), {x, step, zero}, {layer.sources[0]});
    graph_[levels].name = graph_[x].name;
    return made.emplace_back(levels, encoding);
  }

  Graph& graph_;
  const Target& target_;
  std::map<ValueId, QuantisedChoice> choices_;
  std::vector<Demand> demands_;
  std::set<ValueId> convolved_;
  /// The floats that are also, or only, held as levels.
  std::map<ValueId, Levels> levels_;
  /// What Pointwise nodes have made of the others, by their channel axis if that matters.
  std::map<std::pair<ValueId, int64_t>, std::vector<Levels>> quantised_;
};

}  // namespace

void quantise(Graph& graph, const Target& target, const std::vector<InputScale>& scales, WideReport& report,
              Guarding& guarding) {
  if (!target.has(Precision::int8)) return;
  std::map<ValueId, QuantisedChoice> choices = choose_quantised(graph, target, scales, report);
  guarding.apply(graph, choices);
  if (!choices.empty()) Quantiser(graph, target, std::move(choices)).run();
}

}  // namespace ridgeline::passes
