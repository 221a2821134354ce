#include "onnx/sort_nodes.h"

#include <unordered_map>
#include <unordered_set>

namespace ridgeline::importer {
namespace {

/// With those that the graphs within it read from outside themselves.
std::vector<std::string_view> names_read_by(const NodeRecord& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    const auto* inner = std::get_if<Subgraph>(&attribute);
    if (inner == nullptr) continue;
    const GraphRecord& graph = **inner;
    std::unordered_set<std::string_view> own(graph.inputs.begin(), graph.inputs.end());
    for (const auto& [initializer, constant] : graph.initializers) own.insert(initializer);
    std::vector<std::string_view> read(graph.outputs.begin(), graph.outputs.end());
    for (const NodeRecord& within : graph.nodes) {
      own.insert(within.outputs.begin(), within.outputs.end());
      const std::vector<std::string_view> more = names_read_by(within);
      read.insert(read.end(), more.begin(), more.end());
    }
    std::erase_if(read, [&](std::string_view one) { return own.contains(one); });
    names.insert(names.end(), read.begin(), read.end());
  }
  return names;
}

}  // namespace

void sort_nodes(GraphRecord& graph) {
  std::unordered_map<std::string_view, size_t> writers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) writers.emplace(name, i);
  }
  writers.erase("");

  // Depth first, without recursion, since a chain may be as long as the model.
  std::vector<size_t> order;
  std::vector<bool> met(graph.nodes.size());
  std::vector<std::pair<size_t, std::vector<std::string_view>>> waiting;
  const auto meet = [&](size_t node) {
    if (!met[node]) waiting.emplace_back(node, names_read_by(graph.nodes[node]));
    met[node] = true;
  };
  for (size_t next = 0; next < graph.nodes.size(); ++next) {
    for (meet(next); !waiting.empty();) {
      auto& [node, names] = waiting.back();
      if (names.empty()) {
        order.push_back(node);
        waiting.pop_back();
        continue;
      }
      const auto writer = writers.find(names.back());
      names.pop_back();
      if (writer != writers.end()) meet(writer->second);
    }
  }
  std::vector<NodeRecord> sorted;
  sorted.reserve(order.size());
  for (const size_t node : order) sorted.push_back(std::move(graph.nodes[node]));
  graph.nodes = std::move(sorted);
}

}  // namespace ridgeline::importer
