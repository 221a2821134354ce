#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "check.h"
#include "ir/print.h"

namespace ridgeline::test {
std::string layers_of(const Graph& graph) {
  std::vector<std::string> summaries;
  for (const Node& node : graph.nodes) {
    if (!is_view(node.op)) summaries.push_back(summary_of(node));
  }
  return fmt::format("{}", fmt::join(summaries, " "));
}

const Node& layer(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.nodes, name, &Node::name);
  if (found == graph.nodes.end()) throw std::runtime_error("no layer " + name + " in\n" + graph_text(graph));
  return *found;
}

}  // namespace ridgeline::test
