#include "runtime/context.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "runtime/timing.h"

namespace ridgeline {

Context::Context(std::shared_ptr<const Engine> engine) : engine_(std::move(engine)) {
  const Schedule& schedule = engine_->schedule();
  Device& device = engine_->runtime().device();
  const int64_t end = round_up(schedule.arena_bytes, sizeof(int32_t));
  const int64_t bytes = end + int64_t{sizeof(int32_t)} + schedule.alignment;
  arena_ = engine_->runtime().weights().allocate(bytes);
  base_ = arena_.get() + (-reinterpret_cast<uintptr_t>(arena_.get()) % schedule.alignment);
  device.fill(arena_.get(), std::byte{0}, bytes);
  met_nan_ = reinterpret_cast<int32_t*>(base_ + end);
  if (const size_t count = engine_->watches().indexers.size(); count > 0) {
    const std::shared_ptr<std::byte> memory = device.allocate_shared(count * sizeof(int32_t));
    bad_indices_ = {memory, reinterpret_cast<int32_t*>(memory.get())};
  }
  replay_ = device.record(launches());
  std::fill_n(bad_indices_.get(), engine_->watches().indexers.size(), 0);
}

int32_t* Context::fault_of(size_t node) const {
  const Watches& watches = engine_->watches();
  const auto indexer = std::ranges::equal_range(watches.indexers, node);
  if (!indexer.empty()) return bad_indices_.get() + (indexer.begin() - watches.indexers.begin());
  return std::ranges::binary_search(watches.quantisers, node) ? met_nan_ : nullptr;
}

std::optional<std::string> Context::take_fault() const {
  const std::vector<size_t>& indexers = engine_->watches().indexers;
  std::optional<std::string> fault;
  for (size_t i = 0; i < indexers.size(); ++i) {
    const std::atomic_ref flag(bad_indices_[i]);
    if (flag == 0) continue;
    flag = 0;
    if (fault) continue;
    const Node& node = engine_->graph().nodes[indexers[i]];
    const int64_t axis = *indexed_axis(node.op);
    fault = fmt::format("node '{}' was given an index that is out of range for its {} entries",
                        node.sources[0], engine_->graph()[node.inputs[0]].shape[axis]);
  }
  return fault;
}

Launch Context::nan_spreading(const std::vector<Launch>& others, const Moved& moved) const {
  Launch launch{engine_->nan_spreader(), {.fault = met_nan_}};
  for (const size_t output : engine_->watches().tainted)
    launch.arguments.outputs.push_back(address_of(engine_->graph().outputs[output].value, moved));
  std::map<int, size_t> last;
  for (size_t i = 0; i < others.size(); ++i) last[others[i].stream] = i;
  for (const auto& [stream, index] : last) {
    if (stream != launch.stream) launch.after.push_back(index);
  }
  return launch;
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
    Arguments arguments{.backwards = step.backwards, .fault = fault_of(layer.node)};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool in_arena = node.inputs[i] != no_value && !layer.weights[i].memory;
      arguments.inputs.push_back(in_arena ? address_of(node.inputs[i], moved)
                                          : layer.weights[i].memory.get());
    }
    for (const ValueId id : node.outputs) arguments.outputs.push_back(address_of(id, moved));
    if (layer.kernel->workspace_bytes() > 0) arguments.workspace = base_ + step.workspace;
    launches.push_back({layer.kernel, std::move(arguments), step.stream, step.after});
  }
  if (engine_->nan_spreader()) launches.push_back(nan_spreading(launches, moved));
  return launches;
}

void Context::set_inputs(const std::vector<Tensor>& inputs) {
  const Graph& graph = engine_->graph();
  if (inputs.size() != graph.inputs.size()) {
    throw UserError("the engine takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  take_fault();  // of runs whose outputs nobody asked for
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
  if (const auto fault = take_fault(); fault && !engine_->runtime().overlooks_bad_indices())
    throw UserError("{}. Check the inputs", *fault);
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
  for (size_t step = 0; step < engine_->schedule().steps.size(); ++step) {
    const size_t layer = engine_->schedule().steps[step].layer;
    Launch launch{all[step].kernel, all[step].arguments};
    launch.arguments.fault = nullptr;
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

std::vector<double> Context::profile(int samples) {
  if (replay_->time_each().empty()) return profile_alone(samples);
  std::vector<std::vector<double>> runs;
  for (int i = 0; i < samples; ++i) runs.push_back(replay_->time_each());
  std::vector<double> result(engine_->layers().size());
  for (size_t step = 0; step < result.size(); ++step) {
    std::vector<double> times;
    for (const std::vector<double>& run : runs) times.push_back(run[step]);
    result[engine_->schedule().steps[step].layer] = latency_of(std::move(times)).median;
  }
  return result;
}

std::vector<double> Context::profile_alone(int samples) {
  Device& device = engine_->runtime().device();
  std::vector<double> result(engine_->layers().size());
  step_through([&](size_t layer, const Launch& launch) {
    const std::unique_ptr<Replay> once = device.record({launch});
    LaunchTimer timer(device, launch, std::min(once->run(), once->run()));
    std::vector<double> times;
    for (int i = 0; i < samples; ++i) times.push_back(timer.sample());
    result[layer] = latency_of(std::move(times)).median;
  });
  return result;
}

}  // namespace ridgeline
