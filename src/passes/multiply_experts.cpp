#include "passes/multiply_experts.h"

#include <algorithm>

#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// An operand that holds one of the constant matrices `all` for each of `indices`.
struct Picked {
  const Node* gather = nullptr;
  ValueId all = no_value, indices = no_value;
  /// Whether the operand has them transposed.
  bool turned = false;
};

std::optional<Picked> picked_by(const Rewriter& graph, ValueId id) {
  const std::optional<ViewChain> chain = ViewChain::ending_in(graph, id);
  const Gather* gather = chain ? graph.made_by<Gather>(chain->source) : nullptr;
  if (gather == nullptr || *gather != Gather{}) return std::nullopt;
  Picked picked{graph.producer(chain->source)};
  picked.all = picked.gather->inputs[0], picked.indices = picked.gather->inputs[1];
  if (!graph.is_constant(picked.all) || graph.rank(picked.all) != 3 || graph.count(picked.all) == 0)
    return std::nullopt;
  for (const Node* view : chain->views) {
    const Sizes from = graph.shape(view->inputs[0]), to = graph.shape(view->outputs[0]);
    if (const auto* transpose = std::get_if<Transpose>(&view->op)) {
      Shape order = transpose->order;
      std::swap(order.back(), order[order.size() - 2]);
      if (!std::ranges::is_sorted(order)) return std::nullopt;
      picked.turned = !picked.turned;
    } else if (to.size() < 2 || !std::equal(from.end() - 2, from.end(), to.end() - 2)) {
      return std::nullopt;
    }
  }
  return picked;
}

/// `x`, or what an Expand has made it from by repeating each row of `depth` elements.
ValueId distinct_rows(const Rewriter& graph, ValueId x, const Size& depth) {
  ValueId source = x;
  while (graph.made_by<Reshape>(source) != nullptr) source = graph.producer(source)->inputs[0];
  if (graph.made_by<Expand>(source) == nullptr || graph.rank(source) < 2) return x;
  const ValueId once = graph.producer(source)->inputs[0];
  Sizes shape = graph.shape(source);
  const Size times = std::exchange(shape[shape.size() - 2], 1);
  return graph.shape(once) == shape && shape.back() == depth && times.is_fixed() && times > 0 ? once : x;
}

ValueId multiplied_by_all(Rewriter& graph, const Node& node, const Target& target) {
  if (node.op != Op(MatMul{}) || node.inputs.size() != 2 || !is_float(graph.type(node.inputs[0])) ||
      !target.on(knobs::multiply_experts, node))
    return no_value;
  const bool on_left = !picked_by(graph, node.inputs[MatMul::b]);
  const std::optional<Picked> picked = picked_by(graph, node.inputs[on_left ? MatMul::a : MatMul::b]);
  if (!picked) return no_value;
  const ValueId x = node.inputs[on_left ? MatMul::b : MatMul::a];
  const Sizes whole = graph.shape(picked->all);
  const bool has_depth_last = on_left != picked->turned;
  const Size &experts = whole[0], &depth = whole[has_depth_last ? 2 : 1],
             &width = whole[has_depth_last ? 1 : 2];
  const Size picks = graph.count(picked->indices);
  // Each pick meets one vector of its own.
  if (graph.count(x) != picks * depth || graph.count(node.outputs[0]) != picks * width ||
      graph.shape(x).end()[on_left ? -1 : -2] != 1)
    return no_value;

  const ValueId distinct = distinct_rows(graph, x, depth);
  const Size rows = graph.count(distinct) / depth;
  if (rows == 0 || picks % rows != 0 || !(picks / rows).is_fixed()) return no_value;
  // For each weight of a matrix. A copy is read, written and read again.
  const Rates& rates = target.can.rates;
  const auto bytes = static_cast<double>(size_of(graph.type(x)));
  const double by_copies = 3 * static_cast<double>(picks.typical()) * bytes / rates.bytes;
  const double by_all = static_cast<double>(experts) *
                        std::max(static_cast<double>(rows.typical()) / rates.narrow, bytes / rates.bytes);
  // Calls with more rows than the typical gain far more than that one loses.
  if (by_all > (picks.is_fixed() ? 1 : 2) * by_copies) return no_value;

  const Sources& sources = node.sources;
  const Sources& picking = picked->gather->sources;
  const ValueId side_by_side =
      graph.reshape(graph.transpose(picked->all, has_depth_last ? Shape{2, 0, 1} : Shape{1, 0, 2}, sources),
                    {depth, experts * width}, sources);
  const ValueId products =
      graph.emit(MatMul{}, {graph.reshape(distinct, {rows, depth}, sources), side_by_side}, sources);
  const ValueId places = graph.expand(graph.reshape(picked->indices, {rows, picks / rows, 1}, picking),
                                      {rows, picks / rows, width}, picking);
  const ValueId chosen = graph.emit(
      Gather{1, true}, {graph.reshape(products, {rows, experts, width}, sources), places}, picking);
  return graph.reshape(chosen, graph.shape(node.outputs[0]), sources);
}

}  // namespace

void multiply_experts(Graph& graph, const Target& target) {
  Rewriter::sweep(
      graph, [&](Rewriter& rewriter, const Node& node) { return multiplied_by_all(rewriter, node, target); });
}

}  // namespace ridgeline::passes
