#include "ort/fused_node.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <span>

namespace ridgeline::ort {
namespace {

using Listing = const rl_port*(const rl_engine*, size_t*);

std::span<const rl_port> ports_of(const rl_engine& engine, Listing* list) {
  size_t count = 0;
  const rl_port* const first = list(&engine, &count);
  return {first, count};
}

std::vector<std::optional<size_t>> places_in(const std::vector<std::string>& all,
                                             const std::vector<std::string>& names) {
  std::vector<std::optional<size_t>> places;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name);
    places.push_back(found != all.end() ? std::optional<size_t>(found - all.begin()) : std::nullopt);
  }
  return places;
}

/// An EPContext node may have been given another model's engine.
void check_ports(std::span<const rl_port> ports, const std::vector<std::optional<size_t>>& places,
                 const std::vector<Ort::ConstValueInfo>& values, bool are_inputs) {
  bool fits = ports.size() == places.size();
  for (size_t i = 0; fits && i < ports.size(); ++i) {
    fits = places[i]
               ? port_type(values[*places[i]].TypeInfo().GetTensorTypeAndShapeInfo().GetElementType()) ==
                     ports[i].type
               : !are_inputs;
  }
  if (!fits) {
    throw UserError("an engine's {} are not those of its node. Compile the model again",
                    are_inputs ? "inputs" : "outputs");
  }
}

bool takes_shape(const rl_port& port, const rl_tensor& tensor) {
  return std::ranges::equal(std::span(port.shape, port.rank), std::span(tensor.shape, tensor.rank),
                            [](int64_t fixed, int64_t size) { return fixed < 0 || fixed == size; });
}

}  // namespace

PortNames port_names(Ort::ConstNode node) {
  PortNames names;
  for (const Ort::ConstValueInfo& value : node.GetInputs())
    names.inputs.push_back(value ? value.GetName() : "");
  for (const Ort::ConstValueInfo& value : node.GetOutputs())
    names.outputs.push_back(value ? value.GetName() : "");
  return names;
}

PortNames port_names(const rl_engine& engine) {
  PortNames names;
  for (const rl_port& port : ports_of(engine, rl_engine_inputs)) names.inputs.emplace_back(port.name);
  for (const rl_port& port : ports_of(engine, rl_engine_outputs)) names.outputs.emplace_back(port.name);
  return names;
}

FusedNode::FusedNode(Owned<rl_engine> engine, const PortNames& ports, Ort::ConstNode node,
                     DeviceMemory* memory, Rebuild rebuild)
    : OrtNodeComputeInfo{.ort_version_supported = ORT_API_VERSION},
      memory_(memory),
      rebuild_(std::move(rebuild)),
      inputs_(places_in(port_names(node).inputs, ports.inputs)),
      outputs_(places_in(port_names(node).outputs, ports.outputs)) {
  check_ports(ports_of(*engine, rl_engine_inputs), inputs_, node.GetInputs(), true);
  check_ports(ports_of(*engine, rl_engine_outputs), outputs_, node.GetOutputs(), false);
  for (const rl_port& port : ports_of(*engine, rl_engine_inputs)) input_types_.push_back(port.type);
  variants_.push_back({std::move(engine)});
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
    return ort_status([&] { static_cast<FusedNode*>(self)->compute(Ort::KernelContext(call)); });
  };
}

std::pair<FusedNode::Variant*, Owned<rl_context>> FusedNode::context_for(
    const std::vector<rl_tensor>& inputs) {
  const std::scoped_lock lock(mutex_);
  auto variant = std::ranges::find_if(variants_, [&](const Variant& one) {
    return !rebuild_ || std::ranges::equal(ports_of(*one.engine, rl_engine_inputs), inputs, takes_shape);
  });
  if (variant == variants_.end()) variant = variants_.insert(variant, {rebuild_(inputs)});
  if (variant->idle.empty()) {
    variant->idle.push_back(made(rl_context_create, rl_context_destroy, variant->engine.get()));
    // Or else every thread and every session would draw the same random numbers.
    check(rl_context_seed(variant->idle.back().get(), std::random_device()()));
  }
  Owned<rl_context> context = std::move(variant->idle.back());
  variant->idle.pop_back();
  return {&*variant, std::move(context)};
}

void FusedNode::compute(Ort::KernelContext call) {
  std::vector<std::vector<int64_t>> shapes(inputs_.size());
  // That of ONNX Runtime's CUDA provider, if it shares the session.
  void* const stream = gpu() != RL_HOST ? call.GetGPUComputeStream() : nullptr;
  std::vector<std::shared_ptr<void>> copies;
  std::vector<rl_tensor> inputs;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Ort::ConstValue value = call.GetInput(*inputs_[i]);
    shapes[i] = value.GetTensorTypeAndShapeInfo().GetShape();
    // ONNX Runtime's own MemcpyFromHost, which follows a node of its CPU provider, leaves its result on the
    // host.
    void* const data = memory_ != nullptr && !memory_->holds(value)
                           ? copies.emplace_back(memory_->copy_of(value, stream)).get()
                           : const_cast<void*>(value.GetTensorRawData());
    inputs.push_back({data, input_types_[i], shapes[i].data(), shapes[i].size(), gpu()});
  }
  auto [variant, context] = context_for(inputs);
  run(context.get(), inputs, call, stream);
  const std::scoped_lock lock(mutex_);
  variant->idle.push_back(std::move(context));
}

void FusedNode::run(rl_context* context, const std::vector<rl_tensor>& inputs, Ort::KernelContext call,
                    void* stream) const {
  const auto output_for = [&](size_t i, const rl_tensor& form) {
    return call.GetOutput(*outputs_[i], form.shape, form.rank).GetTensorMutableRawData();
  };

  const rl_tensor* forms = nullptr;
  if (!inputs.empty() && std::ranges::count(outputs_, std::optional<size_t>()) == 0)
    check(rl_context_output_shapes(context, inputs.data(), inputs.size(), stream, &forms));
  if (forms != nullptr) {
    std::vector<rl_tensor> outputs(forms, forms + outputs_.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].data = output_for(i, outputs[i]);
    check(rl_context_run_into(context, inputs.data(), inputs.size(), outputs.data(), outputs.size(), stream));
  } else {
    const rl_tensor* results = nullptr;
    check(rl_context_run(context, inputs.data(), inputs.size(), stream, &results));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (!outputs_[i]) continue;
      void* const to = output_for(i, results[i]);
      const size_t bytes = rl_tensor_bytes(&results[i]);
      if (memory_ != nullptr) {
        check(rl_device_copy(memory_->device(), to, results[i].data, bytes, stream));
      } else if (bytes > 0) {
        std::memcpy(to, results[i].data, bytes);
      }
    }
  }
  // ONNX Runtime takes the outputs as finished, and a bad index must fail this call and not the next.
  check(rl_context_wait(context));
}

}  // namespace ridgeline::ort
