#include "passes/loop_layers.h"

#include <algorithm>

#include "ops/fusions/fused_loop.h"
#include "ops/fusions/fused_norm.h"
#include "passes/body.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// Neighbours that lie no further apart than this still share their lines of the cache.
constexpr int64_t near_stride = 4;

/// Whether it reads each large input along the dimension that it writes along. A kernel that transposes needs
/// tiles.
bool streams(const Graph& graph, const Node& node) {
  const Value& output = graph[node.outputs[0]];
  Shape order = dimension_order(output.shape, output.layout);
  std::erase_if(order, [&](int64_t axis) { return output.shape[axis] == 1; });
  return order.empty() || std::ranges::all_of(node.inputs, [&](ValueId id) {
           const Value& input = graph[id];
           const int64_t axis = order.back() + std::ssize(input.shape) - std::ssize(output.shape);
           return axis < 0 || typical_count(input) <= few_elements || input.shape[axis] == 1 ||
                  std::abs(input.layout.strides[axis].generic()) <= near_stride;
         });
}

bool goes_out(const Merger& nodes, ValueId id) {
  return nodes.is_port(id) || std::ranges::any_of(nodes.readers(id), [&](Merger::Id reader) {
           return is_control(nodes[reader].op);
         });
}

/// Whether views, copies and appending alone lead to it from an input or an output, of the model or of a
/// body.
bool comes_from_a_port(const Merger& nodes, ValueId id) {
  while (true) {
    id = nodes.base(id);
    const std::optional<Merger::Id> writer = nodes.writer(id);
    if (!writer) return !nodes.graph()[id].constant;
    const Node& node = nodes[*writer];
    if (is_control(node.op) || goes_out(nodes, id)) return true;
    if (!is_copy(node) && !std::holds_alternative<Concat>(node.op)) return false;
    id = node.inputs[0];
  }
}

/// Whether it, or a copy of it, is what a Scatter updates.
bool is_scattered_into(const Merger& nodes, ValueId id) {
  return std::ranges::any_of(nodes.readers(id), [&](Merger::Id reader) {
    const Node& node = nodes[reader];
    if (is_copy(node)) return is_scattered_into(nodes, node.outputs[0]);
    return std::holds_alternative<Scatter>(node.op) &&
           nodes.base(node.inputs[Scatter::data]) == nodes.base(id);
  });
}

bool suits_reduction(const Graph& graph, const Node& node) {
  const Value& x = graph[node.inputs[0]];
  const auto* reduce = std::get_if<Reduce>(&node.op);
  using enum Reduce::Kind;
  if (!computes_in_f32(x.type) || (reduce != nullptr && reduce->kind != sum && reduce->kind != mean &&
                                   reduce->kind != max && reduce->kind != min)) {
    return false;
  }
  if (const std::optional<size_t> axis = row_axis(main_of(node.op), x.shape.size())) {
    const Size width = element_count(Sizes{x.shape.begin() + *axis, x.shape.end()});
    return width.is_fixed() && width > 1 && width <= FusedLoop::widest_row && has_dense_rows(x) &&
           (reduce != nullptr || has_dense_rows(graph[node.outputs[0]]));
  }
  if (reduce == nullptr) return false;
  Size terms = 1;
  for (const int64_t axis : reduce->axes) terms *= x.shape[axis];
  return terms.is_fixed() && terms > 0 && terms <= FusedLoop::longest_sum && streams(graph, node);
}

}  // namespace

int64_t typical_count(const Value& value) { return element_count(value.shape).typical(); }

bool has_dense_rows(const Value& value) {
  for (size_t axis = value.shape.size(); axis-- > 0;) {
    if (value.shape[axis] != 1) return value.layout.strides[axis] == 1;
  }
  return true;
}

bool may_pass_a_cache(const Merger& nodes, const Node& node) {
  if (is_scattered_into(nodes, node.outputs[0])) return true;
  if (!is_copy(node) && !std::holds_alternative<Concat>(node.op)) return false;
  const Graph& graph = nodes.graph();
  const ValueId output = node.outputs[0];
  const std::optional<Merger::Id> writer = nodes.writer(nodes.base(node.inputs[0]));
  if (writer && std::holds_alternative<Scatter>(nodes[*writer].op)) return true;
  return !graph[output].shape.is_fixed() && is_float(graph[output].type) &&
         (goes_out(nodes, output) ||
          std::ranges::any_of(node.inputs, [&](ValueId id) { return comes_from_a_port(nodes, id); }));
}

bool suits_loop(const Merger& nodes, const Node& node, const Target& target) {
  const Graph& graph = nodes.graph();
  if (!target.can.fused_loops || node.outputs.empty() || !target.on(knobs::fuse_pointwise, node))
    return false;
  if (is_fused_loop(node.op)) return true;
  const auto is_odd = [&](ValueId id) {
    return id != no_value && (is_8_bit(graph[id].type) || graph[id].layout.block != 0 ||
                              graph[id].shape.size() >= 32 || element_count(graph[id].shape) == 0);
  };
  if (std::ranges::any_of(node.inputs, is_odd) || std::ranges::any_of(node.outputs, is_odd) ||
      may_pass_a_cache(nodes, node)) {
    return false;
  }
  if (const auto* pointwise = std::get_if<Pointwise>(&node.op))
    return pointwise->quantised_floats().empty() && streams(graph, node);
  if (const auto* concat = std::get_if<Concat>(&node.op)) return !concat->in_place && streams(graph, node);
  const bool reduces = FusedNorm::of(node.op) || std::holds_alternative<Softmax>(node.op) ||
                       std::holds_alternative<Reduce>(node.op);
  return reduces ? suits_reduction(graph, node) : std::holds_alternative<Gather>(node.op);
}

std::optional<Size> rows_of(const Graph& graph, const Node& node) {
  // A row-wise step is the main one of a composite, and has the rank of its input.
  const auto* composite = std::get_if<Composite>(&node.op);
  const Sizes shape = composite != nullptr
                          ? composite->step_types(graph.types_of(node.inputs))[composite->main].shape
                          : graph[node.outputs[0]].shape;
  const std::optional<size_t> axis = row_axis(main_of(node.op), shape.size());
  return axis ? std::optional(element_count(Sizes{shape.begin(), shape.begin() + *axis})) : std::nullopt;
}

Merger::Id merge_as_loop(Merger& nodes, const Merger::Members& members) {
  std::vector<Merger::Id> order(members.begin(), members.end());
  std::ranges::sort(order, {}, [&](Merger::Id id) { return nodes.position(id); });
  Body body(nodes);
  for (const Merger::Id id : order) {
    if (rows_of(nodes.graph(), nodes[id])) body.credit(nodes[id]);
  }
  for (const Merger::Id id : order) {
    if (!is_copy(nodes[id])) body.credit(nodes[id]);
  }
  for (const Merger::Id id : order) {
    body.credit(nodes[id]);
    body.add_layer(nodes[id]);
    for (const ValueId output : nodes[id].outputs) {
      if (nodes.is_read_outside(output, members)) body.add_output(output, body.source_of(output));
    }
  }
  int64_t main = Composite::result_of(std::ssize(body.steps()) - 1);
  for (int64_t step = std::ssize(body.steps()); step-- > 0;) {
    const int64_t source = Composite::result_of(step);
    if (row_axis(body.steps()[step].op, body.type_of(source).shape.size())) main = source;
  }
  return nodes.merge(members, body.finish(FusedLoop::name, main));
}

}  // namespace ridgeline::passes
