#include "runtime/context.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/timing.h"

namespace ridgeline {
namespace {

constexpr int profile_samples = 7;

}  // namespace

Context::Context(std::shared_ptr<const Engine> engine) : engine_(std::move(engine)) {
  const Schedule& schedule = engine_->schedule();
  Device& device = engine_->runtime().device();
  const int64_t bytes = schedule.arena_bytes + schedule.alignment;
  arena_ = engine_->runtime().weights().allocate(bytes);
  base_ = arena_.get() + (-reinterpret_cast<uintptr_t>(arena_.get()) % schedule.alignment);
  device.fill(arena_.get(), std::byte{0}, bytes);
  replay_ = device.record(launches());
}

std::byte* Context::address_of(ValueId id, const Moved& moved) const {
  const Graph& graph = engine_->graph();
  const ValueId storage = graph.storage_of(id);
  std::byte* first = graph[storage].constant ? engine_->viewed_constant(storage).memory.get()
                                             : base_ + engine_->schedule().offsets[storage];
  if (const auto found = moved.find(storage); found != moved.end()) first = found->second;
  return first + graph[id].offset * static_cast<int64_t>(size_of(graph[id].type));
}

std::vector<Launch> Context::launches(const Moved& moved) const {
  std::vector<Launch> launches;
  for (const Schedule::Step& step : engine_->schedule().steps) {
    const Engine::Layer& layer = engine_->layers()[step.layer];
    const Node& node = engine_->graph().nodes[layer.node];
    Arguments arguments{.backwards = step.backwards};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool in_arena = node.inputs[i] != no_value && !layer.weights[i].memory;
      arguments.inputs.push_back(in_arena ? address_of(node.inputs[i], moved)
                                          : layer.weights[i].memory.get());
    }
    for (const ValueId id : node.outputs) arguments.outputs.push_back(address_of(id, moved));
    if (layer.kernel->workspace_bytes() > 0) arguments.workspace = base_ + step.workspace;
    launches.push_back({layer.kernel, std::move(arguments), step.stream, step.after});
  }
  return launches;
}

void Context::set_inputs(const std::vector<Tensor>& inputs) {
  const Graph& graph = engine_->graph();
  if (inputs.size() != graph.inputs.size()) {
    throw UserError("the engine takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs[i];
    const Value& value = graph[port.value];
    if (inputs[i].type() != value.type || inputs[i].shape() != value.shape) {
      throw UserError("input '{}' is {} {}, but the engine takes {} {}. Build it for that shape with --shape",
                      port.name, name_of(inputs[i].type()), shape_text(inputs[i].shape()),
                      name_of(value.type), shape_text(value.shape));
    }
    if (value.bytes() > 0) engine_->runtime().device().upload(address_of(port.value), inputs[i].bytes());
  }
}

std::vector<Tensor> Context::outputs() const {
  std::vector<Tensor> outputs;
  for (const Port& port : engine_->graph().outputs) {
    const Value& value = engine_->graph()[port.value];
    const Tensor& tensor =
        outputs.emplace_back(value.constant ? value.constant->load() : Tensor(value.type, value.shape));
    if (!value.constant && value.bytes() > 0) {
      engine_->runtime().device().download(tensor.bytes(), address_of(port.value));
    }
  }
  return outputs;
}

std::vector<Tensor> Context::infer(const std::vector<Tensor>& inputs) {
  set_inputs(inputs);
  run();
  return outputs();
}

void Context::step_through(const std::function<void(size_t, const Launch&)>& visit) {
  const std::vector<Launch> all = launches();
  for (size_t step = 0; step < all.size(); ++step) {
    const size_t layer = engine_->schedule().steps[step].layer;
    Launch launch{all[step].kernel, all[step].arguments};
    void* const output = launch.arguments.outputs.front();
    if (std::ranges::count(launch.arguments.inputs, output) == 0) {
      visit(layer, launch);
      continue;
    }
    // Repeating a layer that works in place would feed it its own output.
    const Graph& graph = engine_->graph();
    const int64_t bytes = graph[graph.nodes[engine_->layers()[layer].node].outputs.front()].bytes();
    const std::shared_ptr<std::byte> aside = engine_->runtime().weights().allocate(bytes);
    launch.arguments.outputs.front() = aside.get();
    visit(layer, launch);
    engine_->runtime().device().copy(output, aside.get(), bytes);
  }
}

std::vector<double> Context::profile() {
  if (replay_->time_each().empty()) return profile_alone();
  std::vector<std::vector<double>> runs;
  for (int i = 0; i < profile_samples; ++i) runs.push_back(replay_->time_each());
  std::vector<double> result(engine_->layers().size());
  for (size_t step = 0; step < result.size(); ++step) {
    std::vector<double> times;
    for (const std::vector<double>& run : runs) times.push_back(run[step]);
    result[engine_->schedule().steps[step].layer] = latency_of(std::move(times)).median;
  }
  return result;
}

std::vector<double> Context::profile_alone() {
  Device& device = engine_->runtime().device();
  std::vector<double> result(engine_->layers().size());
  step_through([&](size_t layer, const Launch& launch) {
    const std::unique_ptr<Replay> once = device.record({launch});
    LaunchTimer timer(device, launch, std::min(once->run(), once->run()));
    std::vector<double> times;
    for (int i = 0; i < profile_samples; ++i) times.push_back(timer.sample());
    result[layer] = latency_of(std::move(times)).median;
  });
  return result;
}

}  // namespace ridgeline
