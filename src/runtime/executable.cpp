#include "runtime/executable.h"

#include <set>

#include "base/parallel.h"
#include "runtime/heuristic.h"

namespace ridgeline {

Executable::Executable(std::shared_ptr<Runtime> runtime, Graph graph, Plan plan, Guard::WideGraph wide_graph)
    : runtime_(std::move(runtime)), graph_(std::move(graph)), plan_(std::move(plan)) {
  compile_kernels();
  std::vector<int64_t> workspaces;
  for (const Layer& layer : layers_) workspaces.push_back(layer.kernel->workspace_bytes());
  schedule_ = make_schedule(graph_, workspaces, plan_.route, runtime_->device().info().kind);
  watches_ = watches_of(graph_, plan_);
  program_ = make_program(graph_, schedule_);
  if (!graph_.is_fixed()) prepare_open_layers();
  nan_spreader_ = nan_spreader(Shape(program_.symbol_count, 1));
  load_weights();
  if (wide_graph && !plan_.findings.guard.empty())
    guard_ = std::make_unique<const Guard>(*this, std::move(wide_graph));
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

void Executable::prepare_open_layers() {
  // Layers that differ only in their symbols' names have one repertoire.
  std::map<std::string, size_t> by_problem;
  std::map<std::string, std::vector<size_t>> by_typical;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Node& node = graph_.nodes[layers_[i].node];
    OpenProblem open(graph_, node);
    if (open.symbols().empty()) continue;
    const std::string tactic = plan_.layers[i].tactic.id();
    const auto [entry, fresh] = by_problem.try_emplace(tactic + open.key(), open_layers_.size());
    layers_[i].open = entry->second;
    if (!fresh) continue;
    open_layers_.push_back({std::move(open)});
    by_typical[tactic + problem_of(graph_, node).key()].push_back(i);
  }
  std::vector<std::vector<size_t>> groups;
  for (auto& [key, layers] : by_typical) groups.push_back(std::move(layers));
  parallel_for(groups.size(), runtime_->threads(), [&](size_t group) {
    const size_t first = groups[group].front();
    const Node& node = graph_.nodes[layers_[first].node];
    const Problem problem = problem_of(graph_, node);
    const auto repertoire =
        std::make_shared<const Repertoire>(*runtime_, open_layers_[*layers_[first].open].problem,
                                           Query{problem, {plan_.route, node.sources}, plan_.constraints},
                                           Choice{plan_.layers[first].tactic, layers_[first].kernel});
    for (const size_t layer : groups[group]) open_layers_[*layers_[layer].open].repertoire = repertoire;
  });
}

std::pair<Problem, Tactic> Executable::layer_at(size_t layer, std::span<const int64_t> symbols) const {
  if (const std::optional<size_t> index = layers_[layer].open) {
    OpenProblem open = open_layers_[*index].problem;
    if (open.try_values([&](const Symbol& symbol) { return symbols[symbol.id]; }))
      return {open.problem(), open_layers_[*index].repertoire->tactic_for(open.problem())};
  }
  return {problem_of(graph_, graph_.nodes[layers_[layer].node]), plan_.layers[layer].tactic};
}

std::shared_ptr<const Kernel> Executable::nan_spreader(std::span<const int64_t> symbols) const {
  Types tainted;
  for (const size_t output : watches_.tainted) {
    const Value& value = graph_[graph_.outputs[output].value];
    tainted.push_back({value.type, value.shape.at(symbols)});
  }
  return tainted.empty() ? nullptr : runtime_->device().nan_spreader(tainted);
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
  const auto view = [&](ValueId id) {
    if (id == no_value || !graph_[id].constant) return;
    requests.push_back({*graph_[id].constant});
    destinations.push_back(&viewed_constants_[id]);
  };
  std::ranges::for_each(graph_.values, view, &Value::storage);
  for (const Node& node : graph_.nodes) {
    if (is_control(node.op)) std::ranges::for_each(node.inputs, view);
  }
  const std::vector<Weight> weights = runtime_->weights().get(requests);
  for (size_t i = 0; i < weights.size(); ++i) *destinations[i] = weights[i];
}

Executable::Memory Executable::memory() const {
  Memory memory{.arena = schedule_.arena_bytes};
  if (!graph_.is_fixed()) memory.arena = std::max(memory.arena, peak_live_bytes(graph_, schedule_));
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

std::vector<Plan::Layer> unchosen_layers(const Graph& graph) {
  std::vector<Plan::Layer> layers;
  for (const size_t index : layer_nodes(graph)) {
    const Node& node = graph.nodes[index];
    layers.push_back({node.name, std::string(op_name(node.op)), node.precision});
  }
  return layers;
}

}  // namespace ridgeline
