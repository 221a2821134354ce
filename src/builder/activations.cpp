#include "builder/activations.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/parallel.h"
#include "runtime/heuristic.h"

namespace ridgeline {
namespace {

bool is_watched(const Value& value) { return computes_in_f32(value.type) && value.bytes() > 0; }

/// The views that are read and are smaller than their storage, which is not a constant.
std::vector<ValueId> partial_views(const Graph& graph) {
  std::set<ValueId> read;
  for (const Port& port : graph.outputs) read.insert(port.value);
  for (const Node& node : graph.nodes) {
    if (!is_view(node.op)) read.insert(node.inputs.begin(), node.inputs.end());
  }
  std::erase_if(read, [&](ValueId id) {
    if (id == no_value || !is_watched(graph[id])) return true;
    const Value& storage = graph[graph.storage_of(id)];
    return storage.constant || graph[id].bytes() >= storage.bytes();
  });
  return {read.begin(), read.end()};
}

Problem copy_of(const Graph& graph, ValueId view) {
  Problem problem = problem_of(graph, {.op = Pointwise::copy(graph[view].type), .inputs = {view}});
  problem.outputs.push_back({{graph[view].type, graph[view].shape}, Layout::row_major(graph[view].shape)});
  return problem;
}

}  // namespace

ActivationStream::ActivationStream(std::shared_ptr<const Executable> engine) : context_(std::move(engine)) {
  Device& device = context_.executable().runtime().device();
  const std::vector<Launch> launches = context_.launches();
  for (const Launch& launch : launches | std::views::take(context_.executable().layers().size())) {
    steps_.push_back(device.record({Launch{launch.kernel, launch.arguments}}));
  }
  prepare_parts();
}

void ActivationStream::prepare_parts() {
  const Graph& graph = context_.executable().graph();
  Runtime& runtime = context_.executable().runtime();
  const std::vector<ValueId> views = partial_views(graph);
  if (views.empty()) return;

  std::map<std::string, size_t> places;
  std::vector<Problem> problems;
  int64_t bytes = 0;
  for (const ValueId view : views) {
    Problem problem = copy_of(graph, view);
    if (places.try_emplace(problem.key(), problems.size()).second) problems.push_back(std::move(problem));
    bytes = std::max(bytes, graph[view].bytes());
  }
  const Route route;
  std::vector<Choice> choices(problems.size());
  parallel_for(problems.size(), runtime.threads(), [&](size_t i) {
    choices[i] = heuristic_choice(runtime, {problems[i], {route, {}}, {.workspace = 0}});
  });
  scratch_ = runtime.weights().allocate(bytes);
  for (const ValueId view : views) {
    const Launch launch{choices[places.at(copy_of(graph, view).key())].kernel,
                        {.inputs = {context_.address_of(view)}, .outputs = {scratch_.get()}}};
    parts_[graph.storage_of(view)].push_back({view, runtime.device().record({launch})});
  }
}

void ActivationStream::show(ValueId storage, const Visit& visit) {
  const Graph& graph = context_.executable().graph();
  if (!is_watched(graph[storage])) return;
  visit(storage, {context_.address_of(storage), graph[storage].type, element_count(graph[storage].shape)});
  for (const Part& part : parts_[storage]) {
    part.copy->run();
    visit(part.view, {scratch_.get(), graph[part.view].type, element_count(graph[part.view].shape)});
  }
}

void ActivationStream::run(const std::vector<Tensor>& inputs, const Visit& visit) {
  const Executable& engine = context_.executable();
  context_.set_inputs(inputs);
  for (const Port& port : engine.graph().inputs) show(port.value, visit);
  for (size_t step = 0; step < steps_.size(); ++step) {
    steps_[step]->run();
    const size_t node = engine.layers()[engine.schedule().steps[step].layer].node;
    for (const ValueId id : engine.graph().nodes[node].outputs) show(id, visit);
  }
}

}  // namespace ridgeline
