#include "runtime/execution.h"

#include "ops/evaluate.h"

namespace ridgeline {
namespace {

/// A copy of the device's bytes from a value's lowest element to its highest.
struct Snapshot {
  TensorType type;
  Layout layout;
  Tensor bytes;
  /// Where they begin on the device, and how many of them come before the first element.
  std::byte* address;
  int64_t lead;

  std::byte* first() const { return bytes.bytes().data() + lead; }
};

Snapshot snapshot_of(const Runner& runner, ValueId id) {
  const Value& value = runner.executable().graph()[id];
  const TensorType type{value.type, runner.shape_of(id)};
  const Layout layout{value.layout.strides.at(runner.symbols()), value.layout.block};
  const Reach reach = element_count(type.shape) == 0 ? Reach() : reach_of(type.shape, layout);
  const int64_t lead = -reach.begin * static_cast<int64_t>(size_of(type.type));
  Snapshot copy{type, layout, Tensor(type.type, {reach.end - reach.begin}), runner.address_of(id) - lead,
                lead};
  if (copy.bytes.count() > 0)
    runner.executable().runtime().device().download(copy.bytes.bytes(), copy.address);
  return copy;
}

}  // namespace

void Execution::set_inputs(const std::vector<Tensor>& inputs) {
  const Graph& graph = executable().graph();
  Runtime& runtime = executable().runtime();
  if (inputs.size() != graph.inputs.size()) {
    throw UserError("the engine takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  runner_->take_fault();  // of runs whose outputs nobody asked for
  memory_.resize(inputs.size());
  inputs_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs[i];
    const Value& value = graph[port.value];
    if (inputs[i].type() != value.type || (!executable().plan().range && value.shape != inputs[i].shape())) {
      throw UserError("input '{}' is {} {}, but the engine takes {} {}. Build it for that shape with --shape",
                      port.name, name_of(inputs[i].type()), shape_text(inputs[i].shape()),
                      name_of(value.type), shape_text(value.shape));
    }
    const std::span<const std::byte> bytes = inputs[i].bytes();
    if (!memory_[i] || inputs_[i].bytes() != bytes.size())
      memory_[i] = runtime.weights().allocate(std::ssize(bytes));
    inputs_[i] = {memory_[i].get(), public_type(value.type), inputs[i].shape(), runtime.device().gpu()};
    if (!bytes.empty()) runtime.device().upload(memory_[i].get(), bytes);
  }
}

void Execution::run(const Runner::Stepper& stepper) {
  runner_->seed(seed_);
  runner_->bind(inputs_);
  runner_->run(inputs_, {}, nullptr, stepper);
  executable().runtime().device().wait(nullptr);
}

void Execution::step_through(const Visit& before, const Visit& after) {
  Device& device = executable().runtime().device();
  run([&](const std::vector<Launch>& launches, const std::vector<size_t>& layers) {
    for (size_t i = 0; i < launches.size(); ++i) {
      const Launch alone{launches[i].kernel, launches[i].arguments};
      if (i < layers.size()) before(layers[i], alone);
      device.queue({&alone, 1}, nullptr);
      device.wait(nullptr);
      if (i < layers.size() && after) after(layers[i], alone);
    }
  });
}

Tensor Execution::read(ValueId id) const {
  const Snapshot copy = snapshot_of(*runner_, id);
  return gather_elements(copy.first(), copy.type, copy.layout);
}

void Execution::write(ValueId id, const Tensor& tensor) const {
  const Snapshot copy = snapshot_of(*runner_, id);
  if (copy.bytes.count() == 0) return;
  scatter_elements(tensor.converted(copy.type.type), copy.first(), copy.layout);
  executable().runtime().device().upload(copy.address, copy.bytes.bytes());
}

std::vector<Tensor> Execution::outputs() const {
  if (const auto fault = runner_->take_fault(); fault && !executable().runtime().has_random_inputs())
    throw UserError("{}. Check the inputs", *fault);
  const Graph& graph = executable().graph();
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    outputs.emplace_back(graph[graph.outputs[i].value].type, runner_->output_shape(i));
  runner_->deliver(views_of(outputs), nullptr);
  executable().runtime().device().wait(nullptr);
  return outputs;
}

std::vector<Tensor> Execution::infer(const std::vector<Tensor>& inputs) {
  set_inputs(inputs);
  run();
  return outputs();
}

}  // namespace ridgeline
