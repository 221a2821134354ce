#include "runtime/watches.h"

#include <algorithm>

#include "ir/graph.h"
#include "runtime/schedule.h"

namespace ridgeline {

namespace {

/// Which outputs depend on the inputs that are `marked`. A composite may hold work that is unrelated.
std::vector<bool> outputs_reached(const Node& node, const std::vector<bool>& marked) {
  const auto* composite = std::get_if<Composite>(&node.op);
  std::vector<bool> outputs(node.outputs.size(), std::ranges::count(marked, true) > 0);
  if (composite == nullptr) return outputs;
  std::vector<bool> steps;
  for (const Composite::Step& step : composite->body) {
    steps.push_back(std::ranges::any_of(step.inputs, [&](int64_t source) -> bool {
      return source < 0 ? steps[Composite::result_of(source)] : source < std::ssize(marked) && marked[source];
    }));
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = steps[composite->results[i]];
  return outputs;
}

}  // namespace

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
    std::vector<bool> inputs;
    for (const ValueId id : node.inputs) inputs.push_back(is_tainted(id));
    const std::vector<bool> reached = outputs_reached(node, inputs);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (quantises || reached[i]) tainted[lowered.storage_of(node.outputs[i])] = true;
    }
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
