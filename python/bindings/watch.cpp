#include "watch.h"

#include <bit>
#include <mutex>

#include "runtime/devices.h"

namespace ridgeline::api::python {

Watch::Watch(const std::string& device, const Ranges& ranges) {
  struct State {
    std::shared_ptr<Device> device;
    Device::Hasher hasher;
    std::mutex mutex;
  };
  // The host's memory needs no kernels, and a wheel may lack the CPU's.
  const auto state = std::make_shared<State>(open_device(device == "cpu" ? "reference" : device));
  std::vector<std::span<const std::byte>> spans;
  for (const auto& [address, bytes] : ranges)
    spans.emplace_back(std::bit_cast<const std::byte*>(address), bytes);
  state->hasher = state->device->hasher_of(std::move(spans));
  hash_ = [state, on_host = device == "cpu"](uintptr_t stream) {
    // A GPU's hasher has one buffer for its results.
    const auto lock = on_host ? std::unique_lock<std::mutex>() : std::unique_lock(state->mutex);
    const Hash hash = state->hasher(std::bit_cast<Stream>(stream));
    return std::pair(hash.high, hash.low);
  };
}

}  // namespace ridgeline::api::python
