#include "passes/fuse_stems.h"

#include <algorithm>
#include <ranges>

#include "base/strides.h"
#include "ops/fusions/fused_gemm.h"
#include "ops/fusions/fused_stem.h"
#include "passes/body.h"

namespace ridgeline::passes {
namespace {

constexpr size_t most_layers_before = 4;

bool is_dense_image(const Value& value) {
  return is_channels_last(value.shape, value.layout) && value.storage == no_value;
}

bool is_stem(const Graph& graph, const Node& node, const Target& target) {
  if (!std::holds_alternative<Conv>(node.op)) return false;
  const Value& x = graph[node.inputs[Conv::x]];
  const auto is_fixed = [&](ValueId id) { return id == no_value || graph[id].constant; };
  return std::ranges::all_of(node.inputs | std::views::drop(1), is_fixed) &&
         becomes_fused_stem(node, graph[node.inputs[Conv::w]].shape, target) && size_of(x.type) <= 2 &&
         x.type != DType::f8 && x.shape[1] == FusedStem::channels && x.bytes() != 0 &&
         node.input(Conv::input_zero) == no_value && is_dense_image(graph[node.outputs[0]]);
}

/// Whether the layer can compute each pixel as the kernel asks for it.
bool prepares_pixels(const Node& node) {
  const auto* pad = std::get_if<Pad>(&node.op);
  return pad != nullptr
             ? pad->mode == Pad::Mode::constant && pad->begin.is_fixed()
             : std::holds_alternative<Pointwise>(node.op) && node.outputs.size() == 1 && !node.inputs.empty();
}

/// The layers that lead to the convolution and to nothing else, the last first.
std::vector<Merger::Id> layers_before(const Merger& nodes, Merger::Id conv, const Target& target) {
  std::vector<Merger::Id> found;
  const auto only_reorders = [&](Merger::Id view) {
    return std::holds_alternative<Transpose>(nodes[view].op) ||
           std::holds_alternative<Reshape>(nodes[view].op);
  };
  for (Merger::Id reader = conv; found.size() < most_layers_before; reader = found.back()) {
    const ValueId read = nodes[reader].inputs[0], base = nodes.base(read);
    const std::optional<Merger::Id> writer = nodes.writer(base);
    const auto reads_it = [&](ValueId id) { return id != no_value && nodes.base(id) == base; };
    if (!writer || !prepares_pixels(nodes[*writer]) || !target.on(knobs::fuse_stem, nodes[*writer]) ||
        nodes.is_read_outside(base, {reader}) || std::ranges::count_if(nodes[reader].inputs, reads_it) > 1 ||
        !std::ranges::all_of(nodes.views_before(read), only_reorders)) {
      break;
    }
    found.push_back(*writer);
  }
  return found;
}

std::optional<Merger::Id> pool_after(const Merger& nodes, Merger::Id conv, const Target& target) {
  const ValueId result = nodes[conv].outputs[0];
  if (nodes.is_port(result) || nodes.readers(result).size() != 1) return std::nullopt;
  const Merger::Id id = *nodes.readers(result).begin();
  const auto* pool = std::get_if<Pool>(&nodes[id].op);
  const Value &from = nodes.graph()[result], &to = nodes.graph()[nodes[id].outputs[0]];
  const bool fits = pool != nullptr && FusedStem::takes(*pool, from.type, from.shape[1]) &&
                    to.type == from.type && is_dense_image(to) && target.on(knobs::fuse_stem, nodes[id]);
  return fits ? std::optional(id) : std::nullopt;
}

Node fused_stem(const Merger& nodes, const std::vector<Merger::Id>& before, const Node& conv,
                const Node* pool) {
  std::vector<ValueId> inputs = conv.inputs;
  inputs.resize(FusedGemm::first_operand, no_value);
  const ValueId x = std::exchange(inputs[Conv::x], no_value);
  Body body(nodes, inputs);
  body.credit(conv);
  for (const Merger::Id id : std::views::reverse(before)) {
    body.credit(nodes[id]);
    body.add_layer(nodes[id]);
  }
  std::vector<int64_t> sources = identity_order(conv.inputs.size());
  sources[Conv::x] = body.source_of(x);
  if (const DType type = nodes.graph()[x].type; !is_8_bit(type))
    sources[Conv::x] = body.add(Pointwise::cast(DType::f32, type), {sources[Conv::x]});
  const int64_t main = body.add(conv.op, sources);
  if (pool != nullptr) body.credit(*pool);
  body.add_output((pool != nullptr ? pool : &conv)->outputs[0],
                  pool != nullptr ? body.add(pool->op, {main}) : main);
  return body.finish(FusedStem::name, main);
}

}  // namespace

bool becomes_fused_stem(const Node& conv, const Shape& weights, const Target& target) {
  return target.can.fuses("stem") && target.on(knobs::fuse_stem, conv) &&
         conv.input(Conv::residual) == no_value && FusedStem::takes(std::get<Conv>(conv.op), weights);
}

void fuse_stems(Graph& graph, const Target& target) {
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) { return is_stem(graph, node, target); }))
    return;
  Merger nodes(graph);
  for (const Merger::Id id : nodes.order()) {
    if (!is_stem(graph, nodes[id], target)) continue;
    const std::vector<Merger::Id> before = layers_before(nodes, id, target);
    const std::optional<Merger::Id> pool = pool_after(nodes, id, target);
    Merger::Members members(before.begin(), before.end());
    members.insert({id, pool.value_or(id)});
    if (members.size() > 1 && nodes.can_merge(members))
      nodes.merge(members, fused_stem(nodes, before, nodes[id], pool ? &nodes[*pool] : nullptr));
  }
}

}  // namespace ridgeline::passes
