#include "passes/fuse_pointwise.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "passes/constant_facts.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// Past this many tensors, a kernel's index arithmetic costs more than the launch that it saves.
constexpr size_t most_operands = 16;
/// How many cheap operations on broadcast operands one kernel may repeat for each element.
constexpr int cheap_repeats = 4;

bool is_cheap(Fn fn) { return !traits_of(fn).is(FnTraits::costly); }

int operations_in(const Pointwise& pointwise) {
  return static_cast<int>(std::ranges::count_if(
      pointwise.program, [](const Instruction& step) { return !step.operands.empty(); }));
}

/// Moves each copy of an elementwise result up to its producer, which makes it the earliest reader.
void hoist_copies(Graph& graph) {
  std::vector<std::vector<Node>> places;
  std::map<ValueId, size_t> place_of;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto producer = is_copy(node) ? place_of.find(node.inputs[0]) : place_of.end();
    const size_t place = producer == place_of.end() ? places.size() : producer->second;
    if (std::holds_alternative<Pointwise>(node.op)) place_of[node.outputs[0]] = place;
    if (place == places.size()) places.emplace_back();
    places[place].push_back(std::move(node));
  }
  for (std::vector<Node>& place : places) std::ranges::move(place, std::back_inserter(graph.nodes));
}

/// The nodes of one kernel, which runs where the last of them stood.
struct Group {
  /// The last first.
  std::vector<const Node*> members;
  std::vector<ValueId> outputs;
  int operations = 0;
  int repeated = 0;
  /// No fewer than the tensors that it reads and writes.
  size_t operands = 0;
};

size_t tensor_inputs(const Graph& graph, const Node& node) {
  return std::ranges::count_if(
      node.inputs, [&](ValueId id) { return !graph[id].constant || element_count(graph[id].shape) != 1; });
}

/// Adds `node` to `group` if that pays. `exported` says whether anything outside the group reads its result.
bool try_join(const Graph& graph, const Target& target, const Node& node, Group& group, bool exported) {
  const Node& root = *group.members[0];
  const auto& pointwise = std::get<Pointwise>(node.op);
  const Sizes& shape = graph[node.outputs[0]].shape;
  const Sizes& full = graph[root.outputs[0]].shape;
  const int operations = operations_in(pointwise);
  const size_t operands = group.operands + tensor_inputs(graph, node) - (exported ? 0 : 1);
  if (node.outputs.size() != 1 || operands > most_operands) return false;
  for (const Node* side : {&node, &root}) {
    if (!target.on(knobs::fuse_pointwise, *side)) return false;
    if (group.operations + operations > *target.route.number(knobs::pointwise_limit, side->sources))
      return false;
    if (exported && (shape != full || !target.on(knobs::pointwise_multi_output, *side))) return false;
  }
  if (shape.size() != full.size() &&
      std::ranges::any_of(node.inputs, [&](ValueId id) { return graph[id].layout.block != 0; })) {
    return false;
  }
  if (element_count(shape) != element_count(full)) {
    const std::string_view recompute = target.get(knobs::pointwise_recompute, node);
    const int64_t most = target.can.most_recomputed;
    const bool is_small = most == 0 || operations == 0 || element_count(full).typical() <= most;
    const bool cheap = is_small && group.repeated + operations <= cheap_repeats &&
                       std::ranges::all_of(pointwise.program, is_cheap, &Instruction::fn);
    if (recompute == "none" || (recompute == "cheap" && !cheap)) return false;
    group.repeated += operations;
  }
  group.members.push_back(&node);
  if (exported) group.outputs.push_back(node.outputs[0]);
  group.operations += operations;
  group.operands = operands;
  return true;
}

Instruction inlined(const Constant& scalar) {
  const Tensor& element = *facts_of(scalar).uniform;
  if (is_float(scalar.type())) return {.fn = Fn::constant, .type = scalar.type(), .real = element.real_at(0)};
  return {.fn = Fn::constant, .type = scalar.type(), .integer = element.integers()[0]};
}

/// One node that does all the group's work.
Node merged(const Graph& graph, const Group& group, bool inline_scalars) {
  Node fused{.outputs = group.outputs};
  Pointwise program;
  std::map<ValueId, int64_t> held;
  const auto load = [&](ValueId id) {
    const auto [entry, is_new] = held.try_emplace(id, std::ssize(program.program));
    if (!is_new) return entry->second;
    if (inline_scalars && graph[id].constant && element_count(graph[id].shape) == 1) {
      program.program.push_back(inlined(*graph[id].constant));
    } else {
      program.input(std::ssize(fused.inputs), graph[id].type);
      fused.inputs.push_back(id);
    }
    return entry->second;
  };
  for (const Node* member : std::views::reverse(group.members)) {
    const auto& own = std::get<Pointwise>(member->op);
    std::vector<int64_t> moved;
    for (Instruction step : own.program) {
      if (step.fn == Fn::input) {
        moved.push_back(load(member->inputs[step.integer]));
        continue;
      }
      for (int64_t& operand : step.operands) operand = moved[operand];
      moved.push_back(std::ssize(program.program));
      program.program.push_back(std::move(step));
    }
    for (size_t i = 0; i < own.results.size(); ++i) held[member->outputs[i]] = moved[own.results[i]];
    if (is_copy(*member)) continue;
    fused.precision =
        fused.sources.empty() ? member->precision : std::min(fused.precision, member->precision);
    add_sources(fused.sources, member->sources);
  }
  if (fused.sources.empty()) {
    fused.sources = group.members[0]->sources;
    fused.precision = group.members[0]->precision;
  }
  for (const ValueId id : fused.outputs) program.results.push_back(held[id]);
  fused.op = std::move(program);

  // A scalar with more dimensions than all else sets the outputs' rank, so it must stay an input.
  const bool spans = std::ranges::any_of(fused.inputs, [&](ValueId id) {
    return graph[id].shape.size() == graph[fused.outputs[0]].shape.size();
  });
  return spans || !inline_scalars ? fused : merged(graph, group, false);
}

}  // namespace

void fuse_pointwise(Graph& graph, const Target& target) {
  hoist_copies(graph);
  const size_t end = graph.nodes.size();
  // For each value, the first and last places at which it is read. A port reads at the end.
  struct Span {
    size_t first = SIZE_MAX;
    size_t last = 0;
  };
  std::vector<Span> reads(graph.values.size());
  for (const Port& port : graph.outputs) reads[port.value] = {end, end};

  std::map<size_t, Group> groups;
  for (size_t i = end; i-- > 0;) {
    const Node& node = graph.nodes[i];
    size_t place = i;
    if (const auto* pointwise = std::get_if<Pointwise>(&node.op)) {
      const Span read = reads[node.outputs[0]];
      const auto reader = groups.find(read.first);
      if (reader != groups.end() && try_join(graph, target, node, reader->second, read.last != read.first)) {
        place = read.first;
      } else {
        groups[i] = {{&node},
                     node.outputs,
                     operations_in(*pointwise),
                     0,
                     tensor_inputs(graph, node) + node.outputs.size()};
      }
    }
    for (const ValueId id : node.inputs) {
      if (id != no_value) reads[id] = {std::min(reads[id].first, place), std::max(reads[id].last, place)};
    }
  }

  std::vector<Node> nodes;
  for (size_t i = 0; i < end; ++i) {
    Node& node = graph.nodes[i];
    if (const auto group = groups.find(i); group != groups.end()) {
      nodes.push_back(merged(graph, group->second, target.on(knobs::inline_scalars, node)));
    } else if (!std::holds_alternative<Pointwise>(node.op)) {
      nodes.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(nodes);
}

}  // namespace ridgeline::passes
