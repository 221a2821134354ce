#include "runtime/watches.h"

#include <algorithm>

#include "ir/graph.h"
#include "runtime/schedule.h"

namespace ridgeline {

Watches watches_of(const Graph& lowered, const Plan& plan) {
  // Without scales of ours, any rounding to integers is the model's own.
  const bool calibrated = !plan.findings.scales.empty();
  Watches watches;
  std::vector<bool> tainted(lowered.values.size());
  const auto is_tainted = [&](ValueId id) { return id != no_value && tainted[lowered.storage_of(id)]; };
  const std::vector<size_t> layers = layer_nodes(lowered);
  for (size_t index = 0; index < lowered.nodes.size(); ++index) {
    const Node& node = lowered.nodes[index];
    const bool is_layer = std::ranges::binary_search(layers, index);
    if (!is_layer && !is_control(node.op)) continue;
    const auto arrives_late = [&](const Lookup& lookup) {
      const ValueId indices = node.inputs[lookup.indices];
      return !lowered[lowered.storage_of(indices)].constant || !lowered[indices].shape.is_fixed();
    };
    if (std::ranges::any_of(lookups_of(node.op), arrives_late)) watches.indexers.push_back(index);
    const bool quantises = calibrated && is_layer && problem_of(lowered, node).hides_nan();
    if (quantises) watches.quantisers.push_back(index);
    if (!quantises && std::ranges::none_of(node.inputs, is_tainted)) continue;
    for (const ValueId id : node.outputs) tainted[lowered.storage_of(id)] = true;
  }
  for (size_t i = 0; i < lowered.outputs.size(); ++i) {
    const ValueId id = lowered.outputs[i].value;
    if (is_tainted(id) && is_float(lowered[id].type) && lowered[id].bytes() != 0)
      watches.tainted.push_back(i);
  }
  if (watches.tainted.empty()) watches.quantisers.clear();
  return watches;
}

}  // namespace ridgeline
