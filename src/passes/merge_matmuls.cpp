#include "passes/merge_matmuls.h"

#include <algorithm>
#include <map>

#include "passes/hazards.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

struct Siblings {
  std::vector<Node> members;
  ValueId merged = no_value;
};

/// Whether slices of this width keep the 16-byte alignment that vector loads need.
bool is_aligned(const Graph& graph, const Node& node) { return graph[node.outputs[0]].shape.back() % 8 == 0; }

bool may_merge(const Graph& graph, const Node& node) {
  const ValueId bias = node.input(MatMul::bias);
  return std::holds_alternative<MatMul>(node.op) && graph[node.inputs[MatMul::b]].constant &&
         graph[node.inputs[MatMul::b]].shape.size() == 2 && (bias == no_value || graph[bias].constant) &&
         node.input(MatMul::residual) == no_value && is_float(graph[node.outputs[0]].type);
}

/// Whether FP16 would break its weights. Merged, they would hide among the others' or make those wide too.
bool has_extreme_weights(const Graph& graph, const Target& target, const Node& node) {
  const DType type = graph[node.outputs[0]].type;
  if (type == DType::f16 || target.precision(node.sources, type) != Precision::fp16) return false;
  const Constant& weights = *graph[node.inputs[MatMul::b]].constant;
  return !fits(weights, DType::f16) || vanishes(weights, DType::f16);
}

ValueId emit_merged(Rewriter& graph, ValueId input, const std::vector<Node>& members) {
  const DType bias_type = computes_in_f32(graph.type(input)) ? DType::f32 : DType::f64;
  const bool biased =
      std::ranges::any_of(members, [](const Node& node) { return node.input(MatMul::bias) != no_value; });
  Sources all;
  for (const Node& member : members) std::ranges::copy(member.sources, std::back_inserter(all));
  Sources sources;
  add_sources(sources, all);
  std::vector<ValueId> weights;
  std::vector<ValueId> biases;
  for (const Node& member : members) {
    weights.push_back(member.inputs[MatMul::b]);
    if (!biased) continue;
    const ValueId bias = member.input(MatMul::bias);
    biases.push_back(bias != no_value ? graph.convert(bias, bias_type, sources)
                                      : graph.expand(graph.add_scalar(0, bias_type),
                                                     {graph.shape(weights.back())[1]}, sources));
  }
  return graph.emit(members[0].op,
                    {input, graph.emit(Concat{1}, weights, sources),
                     biased ? graph.emit(Concat{0}, biases, sources) : no_value},
                    sources);
}

}  // namespace

void merge_matmuls(Graph& graph, const Target& target) {
  const std::vector<bool> dense = read_densely(graph, true);
  std::map<ValueId, std::deque<Siblings>> by_input;
  // For each member's output, its siblings and its first column.
  std::map<ValueId, std::pair<Siblings*, int64_t>> places;
  for (const Node& node : graph.nodes) {
    if (!may_merge(graph, node) || dense[node.outputs[0]] || !target.on(knobs::merge_matmuls, node)) continue;
    if (has_extreme_weights(graph, target, node)) continue;
    std::deque<Siblings>& groups = by_input[node.inputs[MatMul::a]];
    const auto found = std::ranges::find_if(groups, [&](const Siblings& group) {
      const Node& first = group.members[0];
      return first.op == node.op && is_aligned(graph, first) == is_aligned(graph, node) &&
             target.asked_precision(first.sources) == target.asked_precision(node.sources);
    });
    Siblings& group = found == groups.end() ? groups.emplace_back() : *found;
    const ValueId previous = group.members.empty() ? no_value : group.members.back().outputs[0];
    places[node.outputs[0]] = {
        &group, previous == no_value ? 0 : places[previous].second + int64_t{graph[previous].shape.back()}};
    group.members.push_back(node);
  }

  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const ValueId output = node.outputs[0];
    const auto place = places.find(output);
    if (place == places.end() || place->second.first->members.size() < 2) return no_value;
    const auto [group, column] = place->second;
    if (group->merged == no_value)
      group->merged = emit_merged(rewriter, node.inputs[MatMul::a], group->members);
    return rewriter.slice(group->merged, rewriter.rank(output) - 1, column, rewriter.shape(output).back(),
                          node.sources);
  });
}

}  // namespace ridgeline::passes
