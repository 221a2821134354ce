#include "passes/share_duplicates.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ops/op_key.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {

void share_duplicates(Graph& graph, const Target& target) {
  std::vector<ValueId> shared(graph.values.size());
  std::map<Hash, ValueId> constants;
  for (ValueId id = 0; id < std::ssize(shared); ++id) {
    shared[id] = graph[id].constant ? constants.try_emplace(graph[id].constant->id(), id).first->second : id;
  }

  // By text, because == takes the attribute -0.0 for 0.0.
  using Key = std::pair<const Node*, std::vector<ValueId>>;
  std::map<std::pair<Key, std::string>, Node*> firsts;
  // Few nodes have the inputs of another, so the first gets its text only when a second comes.
  std::map<Key, Node*> alone;
  // The Enter of each body that is open. A body may not run, so it shares nothing with the others.
  std::vector<const Node*> bodies{nullptr};
  std::map<Node*, Sources> absorbed;
  for (Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) id = id == no_value ? no_value : shared[id];
    if (std::holds_alternative<Enter>(node.op)) bodies.push_back(&node);
    if (std::holds_alternative<Leave>(node.op)) bodies.pop_back();
    if (is_control(node.op) || !target.on(knobs::share_duplicates, node)) continue;
    const Key key{bodies.back(), node.inputs};
    const auto [entry, fresh] = alone.try_emplace(key, &node);
    if (fresh) continue;
    if (Node* earlier = std::exchange(entry->second, nullptr))
      firsts.try_emplace({key, op_key(earlier->op)}, earlier);
    Node& first = *firsts.try_emplace({key, op_key(node.op)}, &node).first->second;
    if (&first == &node) continue;
    for (size_t i = 0; i < node.outputs.size(); ++i) shared[node.outputs[i]] = first.outputs[i];
    std::ranges::copy(node.sources, std::back_inserter(absorbed[&first]));
  }
  for (const auto& [node, sources] : absorbed) add_sources(node->sources, sources);
  for (Port& port : graph.outputs) port.value = shared[port.value];
  remove_dead_nodes(graph);
}

}  // namespace ridgeline::passes
