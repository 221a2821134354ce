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
  std::map<std::pair<std::vector<ValueId>, std::string>, Node*> firsts;
  // Few nodes have the inputs of another, so the first gets its text only when a second comes.
  std::map<std::vector<ValueId>, Node*> alone;
  std::map<Node*, Sources> absorbed;
  for (Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) id = id == no_value ? no_value : shared[id];
    if (!target.on(knobs::share_duplicates, node)) continue;
    const auto [entry, fresh] = alone.try_emplace(node.inputs, &node);
    if (fresh) continue;
    if (Node* earlier = std::exchange(entry->second, nullptr))
      firsts.try_emplace({node.inputs, op_key(earlier->op)}, earlier);
    Node& first = *firsts.try_emplace({node.inputs, op_key(node.op)}, &node).first->second;
    if (&first == &node) continue;
    for (size_t i = 0; i < node.outputs.size(); ++i) shared[node.outputs[i]] = first.outputs[i];
    std::ranges::copy(node.sources, std::back_inserter(absorbed[&first]));
  }
  for (const auto& [node, sources] : absorbed) add_sources(node->sources, sources);
  for (Port& port : graph.outputs) port.value = shared[port.value];
  remove_dead_nodes(graph);
}

}  // namespace ridgeline::passes
