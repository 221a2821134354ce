#include "passes/finish.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "passes/match.h"

namespace ridgeline::passes {
namespace {

void drop_unused_values(Graph& graph) {
  std::vector<Value> kept;
  std::vector<ValueId> moved(graph.values.size(), no_value);
  const auto keep = [&](ValueId& id) {
    if (id == no_value) return;
    if (moved[id] == no_value) {
      moved[id] = static_cast<ValueId>(kept.size());
      kept.push_back(std::move(graph[id]));
    }
    id = moved[id];
  };
  for (Port& port : graph.inputs) keep(port.value);
  for (Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) keep(id);
    for (ValueId& id : node.outputs) keep(id);
  }
  for (Port& port : graph.outputs) keep(port.value);
  for (Value& value : kept) {
    if (value.storage != no_value) value.storage = moved[value.storage];
  }
  graph.values = std::move(kept);
}

void name_nodes(Graph& graph) {
  std::set<std::string> taken;
  const auto offer_plain_names = [&](auto&& deserves) {
    for (Node& node : graph.nodes) {
      if (node.name.empty() && deserves(node) && taken.insert(node.sources[0]).second)
        node.name = node.sources[0];
    }
  };
  offer_plain_names(
      [](const Node& node) { return is_matrix_op(node.op) || epilogue_of(node.op) != nullptr; });
  offer_plain_names([](const Node& node) { return !is_view(node.op) && !is_copy(node); });

  std::map<std::string, int> counts;
  for (Node& node : graph.nodes) {
    const std::string stem = fmt::format("{}:{}", node.sources[0], is_copy(node) ? "copy" : op_name(node.op));
    while (node.name.empty()) {
      const int count = ++counts[stem];
      const std::string name = count == 1 ? stem : stem + std::to_string(count);
      if (taken.insert(name).second) node.name = name;
    }
  }
}

}  // namespace

void finish(Graph& graph) {
  remove_dead_nodes(graph);
  drop_unused_values(graph);
  name_nodes(graph);
}

}  // namespace ridgeline::passes
