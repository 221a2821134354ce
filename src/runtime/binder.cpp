#include "runtime/binder.h"

#include <algorithm>

namespace ridgeline {
namespace {

/// What kernels may assume of an operand that owns its memory.
constexpr uintptr_t host_alignment = 16, gpu_alignment = 256;

bool overlap(const TensorView& a, const TensorView& b) {
  const auto first = [](const TensorView& tensor) { return reinterpret_cast<uintptr_t>(tensor.data); };
  return first(a) < first(b) + b.bytes() && first(b) < first(a) + a.bytes();
}

}  // namespace

Binder::Binder(std::shared_ptr<const Executable> executable)
    : execution_(std::move(executable)),
      device_(execution_.executable().runtime().device()),
      gpu_(device_.gpu()) {
  const Graph& graph = execution_.executable().graph();
  for (const std::vector<Port>* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) {
      const ValueId owner = graph.storage_of(port.value);
      const bool alone = !graph[owner].constant && graph[owner].bytes() == graph[port.value].bytes() &&
                         std::ranges::count(owners_, owner) == 0;
      owners_.push_back(alone ? owner : no_value);
    }
  }
  for (const Port& port : graph.outputs) {
    const std::optional<Constant>& constant = graph[port.value].constant;
    constants_.push_back(constant ? std::optional(constant->load()) : std::nullopt);
  }
}

Binder::Addresses Binder::addresses_of(const Views& inputs, const Views& outputs) const {
  Addresses addresses(owners_.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    const bool is_input = i < inputs.size();
    const TensorView& tensor = is_input ? inputs[i] : outputs[i - inputs.size()];
    // An input that an output will overwrite is copied first.
    const auto overwrites = [&](const TensorView& output) { return overlap(tensor, output); };
    if (owners_[i] != no_value && tensor.gpu == gpu_ &&
        reinterpret_cast<uintptr_t>(tensor.data) % (gpu_ == api::host ? host_alignment : gpu_alignment) ==
            0 &&
        std::ranges::count_if(outputs, overwrites) <= (is_input ? 0 : 1)) {
      addresses[i] = static_cast<std::byte*>(tensor.data);
    }
  }
  return addresses;
}

Execution::Moved Binder::moved_to(const Addresses& addresses) const {
  Execution::Moved moved;
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (addresses[i] != nullptr) moved[owners_[i]] = addresses[i];
  }
  return moved;
}

void Binder::launch(const Addresses& addresses, Stream stream) {
  const auto known = std::ranges::find(recordings_, addresses, &Recording::addresses);
  if (known != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, known);
  } else {
    if (recordings_.size() == most_recordings) recordings_.pop_back();
    recordings_.push_front({addresses});
    if (gpu_ != api::host) return device_.queue(execution_.launches(moved_to(addresses)), stream);
  }
  std::unique_ptr<Replay>& replay = recordings_.front().replay;
  if (!replay) replay = device_.record_again(execution_.launches(moved_to(addresses)));
  replay->queue(stream);
}

void Binder::run(const Views& inputs, const Views& outputs, Stream stream, bool captured) {
  const Graph& graph = execution_.executable().graph();
  const Addresses addresses = addresses_of(inputs, outputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (addresses[i] == nullptr)
      device_.queue_copy(execution_.address_of(graph.inputs[i].value), inputs[i].data, inputs[i].bytes(),
                         stream);
  }
  captured ? device_.queue(execution_.launches(moved_to(addresses)), stream) : launch(addresses, stream);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (addresses[inputs.size() + i] != nullptr) continue;
    const std::optional<Tensor>& constant = constants_[i];
    const std::byte* from = constant ? constant->bytes().data()
                                     : execution_.address_of(graph.outputs[i].value, moved_to(addresses));
    device_.queue_copy(outputs[i].data, from, outputs[i].bytes(), stream);
  }
}

}  // namespace ridgeline
