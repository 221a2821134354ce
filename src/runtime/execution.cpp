#include "runtime/execution.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "base/error.h"

namespace ridgeline {

Execution::Execution(std::shared_ptr<const Executable> executable) : executable_(std::move(executable)) {
  const Schedule& schedule = executable_->schedule();
  Device& device = executable_->runtime().device();
  const int64_t end = round_up(schedule.arena_bytes, sizeof(int32_t));
  const int64_t bytes = end + int64_t{sizeof(int32_t)} + schedule.alignment;
  arena_ = executable_->runtime().weights().allocate(bytes);
  base_ = arena_.get() + (-reinterpret_cast<uintptr_t>(arena_.get()) % schedule.alignment);
  device.fill(arena_.get(), std::byte{0}, bytes);
  met_nan_ = reinterpret_cast<int32_t*>(base_ + end);
  if (const size_t count = executable_->watches().indexers.size(); count > 0) {
    const std::shared_ptr<std::byte> memory = device.allocate_shared(count * sizeof(int32_t));
    bad_indices_ = {memory, reinterpret_cast<int32_t*>(memory.get())};
  }
  replay_ = device.record(launches());
  std::fill_n(bad_indices_.get(), executable_->watches().indexers.size(), 0);
}

int32_t* Execution::fault_of(size_t node) const {
  const Watches& watches = executable_->watches();
  const auto indexer = std::ranges::equal_range(watches.indexers, node);
  if (!indexer.empty()) return bad_indices_.get() + (indexer.begin() - watches.indexers.begin());
  return std::ranges::binary_search(watches.quantisers, node) ? met_nan_ : nullptr;
}

std::optional<std::string> Execution::take_fault() const {
  const std::vector<size_t>& indexers = executable_->watches().indexers;
  std::optional<std::string> fault;
  for (size_t i = 0; i < indexers.size(); ++i) {
    const std::atomic_ref flag(bad_indices_[i]);
    if (flag == 0) continue;
    flag = 0;
    if (fault) continue;
    const Node& node = executable_->graph().nodes[indexers[i]];
    const int64_t axis = *indexed_axis(node.op);
    fault = fmt::format("node '{}' was given an index that is out of range for its {} entries",
                        node.sources[0], executable_->graph()[node.inputs[0]].shape[axis]);
  }
  return fault;
}

Launch Execution::nan_spreading(const std::vector<Launch>& others, const Moved& moved) const {
  Launch launch{executable_->nan_spreader(), {.fault = met_nan_}};
  for (const size_t output : executable_->watches().tainted)
    launch.arguments.outputs.push_back(address_of(executable_->graph().outputs[output].value, moved));
  std::map<int, size_t> last;
  for (size_t i = 0; i < others.size(); ++i) last[others[i].stream] = i;
  for (const auto& [stream, index] : last) {
    if (stream != launch.stream) launch.after.push_back(index);
  }
  return launch;
}

std::byte* Execution::address_of(ValueId id, const Moved& moved) const {
  const Graph& graph = executable_->graph();
  const ValueId storage = graph.storage_of(id);
  std::byte* first = graph[storage].constant ? executable_->viewed_constant(storage).memory.get()
                                             : base_ + executable_->schedule().offsets[storage];
  if (const auto found = moved.find(storage); found != moved.end()) first = found->second;
  return first + graph[id].offset * static_cast<int64_t>(size_of(graph[id].type));
}

std::vector<Launch> Execution::launches(const Moved& moved) const {
  std::vector<Launch> launches;
  for (const Schedule::Step& step : executable_->schedule().steps) {
    const Executable::Layer& layer = executable_->layers()[step.layer];
    const Node& node = executable_->graph().nodes[layer.node];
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
  if (executable_->nan_spreader()) launches.push_back(nan_spreading(launches, moved));
  return launches;
}

void Execution::set_inputs(const std::vector<Tensor>& inputs) {
  const Graph& graph = executable_->graph();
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
    if (value.bytes() > 0) executable_->runtime().device().upload(address_of(port.value), inputs[i].bytes());
  }
}

std::vector<Tensor> Execution::outputs() const {
  if (const auto fault = take_fault(); fault && !executable_->runtime().overlooks_bad_indices())
    throw UserError("{}. Check the inputs", *fault);
  std::vector<Tensor> outputs;
  for (const Port& port : executable_->graph().outputs) {
    const Value& value = executable_->graph()[port.value];
    const Tensor& tensor =
        outputs.emplace_back(value.constant ? value.constant->load() : Tensor(value.type, value.shape));
    if (!value.constant && value.bytes() > 0) {
      executable_->runtime().device().download(tensor.bytes(), address_of(port.value));
    }
  }
  return outputs;
}

std::vector<Tensor> Execution::infer(const std::vector<Tensor>& inputs) {
  set_inputs(inputs);
  run();
  return outputs();
}

}  // namespace ridgeline
