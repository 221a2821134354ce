#include "passes/fuse_prologues.h"

#include <algorithm>

#include "base/strides.h"
#include "ops/fusions/fused_gemm.h"
#include "ops/fusions/fused_loop.h"
#include "passes/body.h"
#include "passes/gemm_layers.h"
#include "passes/loop_layers.h"

namespace ridgeline::passes {
namespace {

constexpr size_t most_prologue_inputs = 8;

/// Whether each step works on the matmul's own rows, and costs little enough to be repeated by every block.
bool is_light(const Graph& graph, const Node& node, const Size& rows, const Size& depth) {
  const auto* composite = std::get_if<Composite>(&node.op);
  const ValueTypes types =
      composite != nullptr ? composite->step_types(graph.types_of(node.inputs)) : ValueTypes();
  const auto fits = [&](const ValueType& type) {
    return !type.shape.empty() && type.shape.back() == depth && element_count(type.shape) == rows * depth;
  };
  const auto is_sum = [](const Op& op) { return std::holds_alternative<Reduce>(op); };
  for (size_t i = 0; i < types.size(); ++i) {
    const Op& op = composite->body[i].op;
    if (is_sum(op) || (row_axis(op, types[i].shape.size()) && !fits(types[i]))) return false;
  }
  return !is_sum(node.op) && lookups_of(node.op).empty() && node.inputs.size() <= most_prologue_inputs &&
         rows_of(graph, node).value_or(rows) == rows && std::ranges::all_of(node.outputs, [&](ValueId id) {
           return fits(graph[id]) && has_dense_rows(graph[id]);
         });
}

Node with_prologue(const Merger& nodes, Merger::Id gemm_id, Merger::Id first_id) {
  const Node &gemm = nodes[gemm_id], &first = nodes[first_id];
  std::vector<ValueId> inputs = gemm.inputs;
  inputs.resize(std::max(inputs.size(), FusedGemm::first_operand), no_value);
  const ValueId a = std::exchange(inputs[MatMul::a], no_value);
  Body body(nodes, inputs);
  body.credit(gemm);
  body.credit(first);
  body.add_layer(first);
  std::vector<int64_t> sources = identity_order(inputs.size());
  sources[MatMul::a] = body.add(Pointwise::cast(DType::f32, nodes.graph()[a].type), {body.source_of(a)});
  const int64_t main = Composite::result_of(std::ssize(body.steps()));
  sources.resize(gemm.inputs.size());
  const std::vector<int64_t> results = body.add_steps(gemm, sources);
  for (size_t i = 0; i < results.size(); ++i) body.add_output(gemm.outputs[i], results[i]);
  for (const ValueId output : first.outputs) {
    if (nodes.is_read_outside(output, {gemm_id, first_id})) body.add_output(output, body.source_of(output));
  }
  return body.finish(FusedGemm::name, main);
}

}  // namespace

void fuse_prologues(Graph& graph, const Target& target) {
  const bool often_has_one_row = decodes(graph);
  Merger nodes(graph);
  for (const Merger::Id id : nodes.order()) {
    const Node& gemm = nodes[id];
    if (!is_gemm(gemm.op) || main_as<Conv>(gemm.op) != nullptr || !target.on(knobs::fuse_prologues, gemm))
      continue;
    const Size rows = gemm_rows(graph, gemm);
    const bool may_have_few =
        !rows.is_fixed() && rows.least() <= 1 && (often_has_one_row || rows.typical() == 1);
    // The kernel that rounds a layer's rows may as well compute them.
    if (!rounds_input(gemm.op) && !has_few_rows(graph, gemm, target) &&
        !(may_have_few && has_tile_kernel(graph, gemm, target))) {
      continue;
    }

    const ValueId a = gemm.inputs[MatMul::a];
    const std::optional<Merger::Id> first = nodes.writer(nodes.base(a));
    const auto reshapes = [&](Merger::Id view) { return std::holds_alternative<Reshape>(nodes[view].op); };
    const auto comes_from_it = [&](ValueId input) { return nodes.writer(nodes.base(input)) == first; };
    if (first && suits_loop(nodes, nodes[*first], target) &&
        target.on(knobs::fuse_prologues, nodes[*first]) && target.asks_alike(gemm, nodes[*first]) &&
        std::ranges::all_of(nodes.views_before(a), reshapes) &&
        std::ranges::count_if(gemm.inputs, comes_from_it) == 1 &&
        is_light(graph, nodes[*first], rows, graph[a].shape.back()) && nodes.can_merge({id, *first})) {
      nodes.merge({id, *first}, with_prologue(nodes, id, *first));
    }
  }
}

}  // namespace ridgeline::passes
