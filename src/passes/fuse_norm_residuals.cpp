#include "passes/fuse_norm_residuals.h"

#include <algorithm>
#include <map>

#include "ops/fusions/fused_norm.h"
#include "passes/match.h"

namespace ridgeline::passes {

void fuse_norm_residuals(Graph& graph, const Target& target) {
  // The norm moves up to the sum, which stands before all of the sum's readers. Its other inputs must allow
  // that.
  std::map<ValueId, Node> norm_of_sum;
  for (const Node& node : graph.nodes) {
    const auto is_ready = [&](size_t index) {
      return node.input(index) == no_value || graph[node.input(index)].constant;
    };
    if (std::holds_alternative<Norm>(node.op) && node.input(Norm::residual) == no_value &&
        node.outputs.size() == 1 && is_ready(Norm::scale) && is_ready(Norm::bias)) {
      norm_of_sum.try_emplace(node.inputs[Norm::x], node);
    }
  }

  std::map<ValueId, ValueId> normalised;
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const ValueId sum = node.outputs[0];
    if (const auto done = normalised.find(sum); done != normalised.end()) return done->second;
    const auto reader = norm_of_sum.find(sum);
    const std::optional<Call> call = call_of(node);
    if (reader == norm_of_sum.end() || !call || call->fn != Fn::add) return no_value;
    Node norm = reader->second;
    add_sources(norm.sources, node.sources);
    std::vector<ValueId> terms = call->operands;
    if (target.get(knobs::residual_into, norm) == "none" ||
        std::ranges::any_of(terms, [&](ValueId id) { return rewriter.count(id) != rewriter.count(sum); })) {
      return no_value;
    }
    if (rewriter.is_constant(terms[0])) std::swap(terms[0], terms[1]);
    for (ValueId& id : terms) id = rewriter.reshape(id, rewriter.shape(sum), norm.sources);
    // The sum is kept for now, since the old norm still reads it.
    norm.op =
        FusedNorm{
            .norm = std::get<Norm>(norm.op), .keep_sum = true, .doubles = rewriter.type(sum) == DType::f64}
            .op();
    const std::vector<ValueId> outputs = rewriter.emit_all(
        norm.op, {terms[0], norm.input(Norm::scale), norm.input(Norm::bias), terms[1]}, norm.sources);
    // Narrow floats are added in f32, but the sum is stored as the model has it.
    graph[outputs[1]].type = graph[sum].type;
    normalised[norm.outputs[0]] = outputs[0];
    return outputs[1];
  });

  std::vector<bool> is_read(graph.values.size());
  for (const Port& port : graph.outputs) is_read[port.value] = true;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) {
      if (id != no_value) is_read[id] = true;
    }
  }
  for (Node& node : graph.nodes) {
    if (const auto fused = FusedNorm::of(node.op); fused && fused->keep_sum && !is_read[node.outputs[1]]) {
      node.op = fused->norm;
      node.outputs.pop_back();
    }
  }
}

}  // namespace ridgeline::passes
