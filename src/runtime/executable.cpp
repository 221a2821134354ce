#include "runtime/executable.h"

#include <set>

#include "runtime/heuristic.h"

namespace ridgeline {

Executable::Executable(std::shared_ptr<Runtime> runtime, Graph graph, Plan plan)
    : runtime_(std::move(runtime)), graph_(std::move(graph)), plan_(std::move(plan)) {
  compile_kernels();
  std::vector<int64_t> workspaces;
  for (const Layer& layer : layers_) workspaces.push_back(layer.kernel->workspace_bytes());
  schedule_ = make_schedule(graph_, workspaces, plan_.route, runtime_->device().info().kind);
  watches_ = watches_of(graph_, plan_);
  std::vector<TensorType> tainted;
  for (const size_t output : watches_.tainted)
    tainted.push_back(
        {graph_[graph_.outputs[output].value].type, graph_[graph_.outputs[output].value].shape});
  if (!tainted.empty()) nan_spreader_ = runtime_->device().nan_spreader(tainted);
  load_weights();
  runtime_->trim();
}

void Executable::compile_kernels() {
  const std::vector<size_t> nodes = layer_nodes(graph_);
  const std::vector<Choice> choices = stored_choices(*runtime_, graph_, plan_);
  for (size_t i = 0; i < nodes.size(); ++i) {
    plan_.layers[i].tactic = choices[i].tactic;
    layers_.push_back(
        {nodes[i], choices[i].kernel, std::vector<Weight>(graph_.nodes[nodes[i]].inputs.size())});
  }
}

void Executable::load_weights() {
  std::vector<WeightStore::Request> requests;
  std::vector<Weight*> destinations;
  for (Layer& layer : layers_) {
    const std::vector<ValueId>& inputs = graph_.nodes[layer.node].inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == no_value || !graph_[inputs[i]].constant) continue;
      requests.push_back({*graph_[inputs[i]].constant, layer.kernel.get(), i});
      destinations.push_back(&layer.weights[i]);
    }
  }
  for (const Value& value : graph_.values) {
    if (value.storage == no_value || !graph_[value.storage].constant) continue;
    requests.push_back({*graph_[value.storage].constant});
    destinations.push_back(&viewed_constants_[value.storage]);
  }
  const std::vector<Weight> weights = runtime_->weights().get(requests);
  for (size_t i = 0; i < weights.size(); ++i) *destinations[i] = weights[i];
}

Executable::Memory Executable::memory() const {
  Memory memory{.arena = schedule_.arena_bytes};
  std::set<const std::byte*> counted;
  const auto count = [&](const Weight& weight) {
    if (counted.insert(weight.memory.get()).second) memory.weights += weight.bytes;
  };
  for (const Layer& layer : layers_) {
    for (const Weight& weight : layer.weights) count(weight);
  }
  for (const auto& [id, weight] : viewed_constants_) count(weight);
  return memory;
}

int64_t Executable::launch_count() const {
  int64_t count = nan_spreader_ ? nan_spreader_->launch_count() : 0;
  for (const Layer& layer : layers_) count += layer.kernel->launch_count();
  return count;
}

}  // namespace ridgeline
