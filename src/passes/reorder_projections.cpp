#include "passes/reorder_projections.h"

#include <algorithm>

#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// The axis of a projection's channels, or nothing if `node` is none or must stay as it is.
std::optional<int64_t> projected_axis(const Rewriter& graph, const Node& node, const Target& target) {
  const auto* conv = std::get_if<Conv>(&node.op);
  if (conv == nullptr && !std::holds_alternative<MatMul>(node.op)) return std::nullopt;
  const ValueId w = node.inputs[Conv::w], bias = node.input(Conv::bias);
  if (!graph.is_constant(w) || (bias != no_value && !graph.is_constant(bias)) || graph.count(w) == 0 ||
      graph.type(w) != DType::f32 || !target.on(knobs::reorder_projections, node) ||
      is_8_bit(target.asked_precision(node.sources).precision))
    return std::nullopt;
  if (conv == nullptr)
    return graph.rank(w) == 2 ? std::optional(graph.rank(node.outputs[0]) - 1) : std::nullopt;
  return is_1x1(*conv, graph.shape(w)) && all_are(conv->strides, 1) ? std::optional<int64_t>(1)
                                                                    : std::nullopt;
}

double typical_count(const Rewriter& graph, ValueId id) {
  return static_cast<double>(graph.count(id).typical());
}

/// Whether `id` is an enlarged image that is better projected to `outputs` channels first. That must move no
/// more bytes, and save more than the further layers take to start.
bool is_better_projected_first(const Rewriter& graph, ValueId id, int64_t outputs, const Target& target) {
  constexpr double least_starts = 4;
  const Resize* resize = graph.made_by<Resize>(id);
  if (resize == nullptr || graph.users(id) != 1) return false;
  const ValueId small = graph.producer(id)->inputs[0];
  const Sizes from = graph.shape(small), to = graph.shape(id);
  if (resize->scales[1] != 1 || from[1] != to[1] || !to[1].is_fixed() || to[1] < outputs) return false;
  const Rates& rates = target.can.rates;
  // The threads of a host may change after the build.
  const double rate = rates.narrow * (target.can.on_host ? 1 : target.device.processors);
  const double saved =
      (typical_count(graph, id) - typical_count(graph, small)) * static_cast<double>(outputs);
  return saved / rate >= least_starts * rates.start_ns;
}

/// `enlarged` as if its input had first passed through the convolution `conv`, which has these operands.
ValueId projected_first(Rewriter& graph, ValueId enlarged, const Conv& conv, ValueId w, ValueId bias,
                        const Sources& sources) {
  const Node& node = *graph.producer(enlarged);
  Resize resize = std::get<Resize>(node.op);
  resize.sizes[1] = graph.shape(w)[0];
  return graph.emit(std::move(resize), {graph.emit(conv, {node.inputs[0], w, bias}, sources)}, node.sources);
}

ValueId project_before_enlarging(Rewriter& graph, const Node& node, const Target& target) {
  const auto* conv = std::get_if<Conv>(&node.op);
  if (conv == nullptr || !projected_axis(graph, node, target)) return no_value;
  const ValueId x = node.inputs[Conv::x], w = node.inputs[Conv::w], bias = node.input(Conv::bias);
  const auto moves = [&](ValueId id) {
    return is_better_projected_first(graph, id, graph.shape(w)[0], target);
  };
  ValueId sum = node.input(Conv::residual);
  if (moves(x)) {
    // The weights of a resize add up to 1, so a bias passes through it. Only a copied pixel keeps an
    // activation.
    const bool commutes =
        conv->epilogue.program.empty() || graph.made_by<Resize>(x)->mode == Resize::Mode::nearest;
    return commutes && sum == no_value ? projected_first(graph, x, *conv, w, bias, node.sources) : no_value;
  }
  const Concat* concat = graph.made_by<Concat>(x);
  if (concat == nullptr || concat->axis != 1 || graph.users(x) != 1) return no_value;
  const Node& whole = *graph.producer(x);
  std::vector<bool> moved;
  for (const ValueId part : whole.inputs) {
    if (!graph.shape(part)[1].is_fixed()) return no_value;
    moved.push_back(moves(part));
  }
  // One part stays, for the convolution that adds the others.
  if (std::ranges::count(moved, false) == 0) moved[0] = false;
  if (std::ranges::count(moved, true) == 0) return no_value;

  Conv bare = *conv;
  bare.epilogue = {};
  std::vector<ValueId> parts, weights;
  Size first = 0;
  for (size_t i = 0; i < moved.size(); ++i) {
    const ValueId part = whole.inputs[i], own = graph.slice(w, 1, first, graph.shape(part)[1], node.sources);
    first += graph.shape(part)[1];
    if (moved[i]) {
      const ValueId term = projected_first(graph, part, bare, own, no_value, node.sources);
      sum = sum == no_value ? term : graph.emit(Fn::add, {sum, term}, node.sources);
    } else {
      parts.push_back(part), weights.push_back(own);
    }
  }
  const auto joined = [&](const std::vector<ValueId>& ids) {
    return ids.size() == 1 ? ids[0] : graph.emit(Concat{1}, ids, whole.sources);
  };
  return graph.emit(*conv, {joined(parts), joined(weights), bias, sum}, node.sources);
}

/// A projection's weights, with a row for each input channel.
ValueId matrix_of(Rewriter& graph, const Node& node, const Sources& sources) {
  const ValueId w = node.inputs[Conv::w];
  if (std::holds_alternative<MatMul>(node.op)) return w;
  return graph.transpose(graph.reshape(w, {graph.shape(w)[0], graph.shape(w)[1]}, sources), {1, 0}, sources);
}

/// The views of `chain` applied to `id`, which is shaped like their source but for its size along `axis`.
ValueId replay_with_channels(Rewriter& graph, const ViewChain& chain, ValueId id, int64_t axis) {
  const Size channels = graph.shape(id)[axis];
  for (const Node* view : chain.views) {
    axis = *ViewChain{view->inputs[0], {view}}.follow(graph, axis);
    Op op = view->op;
    if (auto* reshape = std::get_if<Reshape>(&op)) reshape->shape[axis] = channels;
    id = graph.emit(std::move(op), {id}, view->sources);
  }
  return id;
}

ValueId merge_with_the_last(Rewriter& graph, const Node& node, const Target& target) {
  const std::optional<int64_t> axis =
      std::holds_alternative<Conv>(node.op) ? projected_axis(graph, node, target) : std::nullopt;
  const auto chain = axis ? ViewChain::ending_in(graph, node.inputs[Conv::x]) : std::nullopt;
  const Node* last = chain ? graph.producer(chain->source) : nullptr;
  const std::optional<int64_t> last_axis =
      last != nullptr ? projected_axis(graph, *last, target) : std::nullopt;
  if (!last_axis || chain->follow(graph, *last_axis) != axis || last->input(Conv::residual) != no_value ||
      !epilogue_of(last->op)->program.empty())
    return no_value;
  const int64_t middle = graph.shape(chain->source)[*last_axis];
  const int64_t inputs = graph.count(last->inputs[Conv::w]) / middle,
                outputs = graph.count(node.inputs[Conv::w]) / middle;
  // The weights are multiplied at build time, far more slowly than a kernel would.
  constexpr int64_t most_folded_products = int64_t{1} << 29;
  if (middle < std::min(inputs, outputs) || middle == 1 || inputs * middle * outputs > most_folded_products)
    return no_value;

  Sources sources = node.sources;
  add_sources(sources, last->sources);
  const ValueId second = matrix_of(graph, node, sources);
  ValueId w = graph.emit(MatMul{}, {matrix_of(graph, *last, sources), second}, sources),
          bias = node.input(Conv::bias);
  Sizes shape = graph.shape(node.inputs[Conv::w]);
  shape[1] = inputs;
  w = graph.reshape(graph.transpose(w, {1, 0}, sources), shape, sources);
  if (const ValueId first_bias = last->input(Conv::bias); first_bias != no_value) {
    const ValueId row = graph.reshape(first_bias, {1, middle}, sources);
    bias = graph.reshape(graph.emit(MatMul{}, {row, second, bias}, sources), {outputs}, sources);
  }
  const ValueId x = replay_with_channels(graph, *chain, last->inputs[Conv::x], *last_axis);
  return graph.emit(node.op, {x, w, bias, node.input(Conv::residual)}, sources);
}

}  // namespace

void reorder_projections(Graph& graph, const Target& target) {
  for (const auto rule : {project_before_enlarging, merge_with_the_last})
    Rewriter::sweep(graph,
                    [&](Rewriter& rewriter, const Node& node) { return rule(rewriter, node, target); });
}

}  // namespace ridgeline::passes
