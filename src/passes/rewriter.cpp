#include "passes/rewriter.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>
#include <utility>

#include "ir/emit.h"

namespace ridgeline::passes {
namespace {

/// No rewrite is needed for a right result, so one that takes only fixed sizes leaves an open node as it is.
ValueId tried(const Rewriter::Rule& rule, Rewriter& graph, const Node& node) {
  try {
    return rule(graph, node);
  } catch (const NeedsFixedSize&) {
    return no_value;
  }
}

}  // namespace

void add_sources(Sources& sources, const Sources& more) {
  std::set<std::string> held(sources.begin(), sources.end());
  for (const std::string& name : more) {
    if (held.insert(name).second) sources.push_back(name);
  }
}

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  const auto is_dead = [&](const Node& node) {
    return !is_control(node.op) && std::ranges::none_of(node.outputs, [&](ValueId id) { return needed[id]; });
  };
  for (const Port& port : graph.outputs) needed[port.value] = true;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (is_dead(node)) continue;
    for (const ValueId id : node.inputs) {
      if (id != no_value) needed[id] = true;
    }
  }
  std::erase_if(graph.nodes, is_dead);
}

bool Rewriter::sweep(Graph& graph, const Rule& rule) { return Rewriter(graph).run(rule); }

bool Rewriter::run(const Rule& rule) {
  remove_dead_nodes(graph_);
  std::vector<Node> old_nodes = std::exchange(graph_.nodes, {});
  track_new_values();
  for (const Port& port : graph_.outputs) ++users_[port.value];
  for (const Node& node : old_nodes) {
    for (const ValueId id : node.inputs) {
      if (id != no_value) ++users_[id];
    }
  }
  std::vector<ValueId> replacement(graph_.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);

  bool changed = false;
  for (Node& node : old_nodes) {
    for (ValueId& id : node.inputs) id = id == no_value ? no_value : replacement[id];
    const size_t first_new = nodes_.size();
    ValueId result = no_value;
    if (node.outputs.size() == 1 && !is_control(node.op)) {
      result = folds(graph_, node.op, node.inputs) ? emit(node.op, node.inputs, node.sources)
                                                   : tried(rule, *this, node);
    }
    if (result != no_value) {
      const ValueId old = node.outputs[0];
      replacement[old] = result;
      users_[result] += std::exchange(users_[old], 0);
      if (graph_[result].name.empty()) graph_[result].name = graph_[old].name;
      changed = true;
    }
    // What the rule emitted and then did not use.
    std::vector<const Node*> unused;
    for (size_t i = first_new; i < nodes_.size(); ++i) {
      if (is_unused(*nodes_[i])) unused.push_back(nodes_[i]);
    }
    for (const Node* spare : unused) release(spare->inputs);
    result == no_value ? keep(node) : release(node.inputs);
  }

  for (Port& port : graph_.outputs) port.value = replacement[port.value];
  if (!changed) {
    graph_.nodes = std::move(old_nodes);
    return false;
  }
  graph_.nodes.reserve(nodes_.size());
  for (Node* node : nodes_) {
    if (!is_unused(*node)) graph_.nodes.push_back(std::move(*node));
  }
  return true;
}

void Rewriter::track_new_values() {
  producers_.resize(graph_.values.size());
  users_.resize(graph_.values.size());
}

void Rewriter::keep(Node& node) {
  nodes_.push_back(&node);
  for (const ValueId id : node.outputs) producers_[id] = &node;
}

void Rewriter::release(const std::vector<ValueId>& inputs) {
  std::vector<ValueId> pending = inputs;
  while (!pending.empty()) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (id == no_value || --users_[id] > 0 || !producer(id) || !is_unused(*producer(id))) continue;
    pending.insert(pending.end(), producer(id)->inputs.begin(), producer(id)->inputs.end());
  }
}

bool Rewriter::is_unused(const Node& node) const {
  return !is_control(node.op) &&
         std::ranges::all_of(node.outputs, [&](ValueId id) { return users_[id] == 0; });
}

std::vector<ValueId> Rewriter::emit_all(Op op, std::vector<ValueId> inputs, const Sources& sources) {
  while (!inputs.empty() && inputs.back() == no_value) inputs.pop_back();
  std::vector<ValueId> outputs = ridgeline::emit_all(graph_, std::move(op), std::move(inputs), sources);
  track_new_values();
  for (Node& node : std::exchange(graph_.nodes, {})) {
    for (const ValueId id : node.inputs) {
      if (id != no_value) ++users_[id];
    }
    keep(emitted_.emplace_back(std::move(node)));
  }
  return outputs;
}

ValueId Rewriter::emit(Op op, std::vector<ValueId> inputs, const Sources& sources) {
  return emit_all(std::move(op), std::move(inputs), sources)[0];
}

ValueId Rewriter::emit(Fn fn, std::vector<ValueId> inputs, const Sources& sources) {
  std::vector<DType> types;
  for (const ValueId id : inputs) types.push_back(type(id));
  return emit(Pointwise::apply(fn, types), std::move(inputs), sources);
}

ValueId Rewriter::add_constant(Constant constant) {
  const ValueId id = graph_.add_constant(std::move(constant));
  track_new_values();
  return id;
}

ValueId Rewriter::add_scalar(double value, DType type) {
  return add_constant(Constant(Tensor::of_reals(type, {}, {value})));
}

ValueId Rewriter::reshape(ValueId id, Sizes shape, const Sources& sources) {
  return graph_[id].shape == shape ? id : emit(Reshape{std::move(shape)}, {id}, sources);
}

ValueId Rewriter::transpose(ValueId id, Shape order, const Sources& sources) {
  return std::ranges::is_sorted(order) ? id : emit(Transpose{std::move(order)}, {id}, sources);
}

ValueId Rewriter::expand(ValueId id, Sizes shape, const Sources& sources) {
  if (count(id) == element_count(shape)) return reshape(id, std::move(shape), sources);
  return emit(Expand{std::move(shape)}, {id}, sources);
}

ValueId Rewriter::slice(ValueId id, int64_t axis, const Size& start, const Size& size,
                        const Sources& sources) {
  Slice part{Shape(rank(id), 0), Shape(rank(id), 1), shape(id)};
  if (part.sizes[axis] == size && start == 0) return id;
  part.starts[axis] = start;
  part.sizes[axis] = size;
  return emit(std::move(part), {id}, sources);
}

ValueId Rewriter::convert(ValueId id, DType to, const Sources& sources) {
  if (type(id) == to) return id;
  if (is_constant(id)) return add_constant(constant(id)->converted(to));
  return emit(Pointwise::cast(type(id), to), {id}, sources);
}

}  // namespace ridgeline::passes
