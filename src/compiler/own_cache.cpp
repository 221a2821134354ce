#include "compiler/own_cache.h"

#include "builder/timing_cache.h"

namespace ridgeline::compiler {

Path timing_cache_of(const ModelOptions& options) {
  return !options.timing_cache.empty() || options.no_cache ? options.timing_cache
                                                           : TimingCache::prepare_own();
}

std::string family_of(const Graph& graph) {
  std::string operators;
  for (const Node& node : graph.nodes) {
    // These come and go with the sizes, as when a batch is 1 or is open.
    if (!is_view(node.op) && is_float(graph[node.outputs[0]].type)) (operators += op_name(node.op)) += ' ';
  }
  return hash_of(operators).hex();
}

}  // namespace ridgeline::compiler
