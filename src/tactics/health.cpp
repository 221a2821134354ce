#include "tactics/health.h"

namespace ridgeline {

bool still_works(Device& device) {
  try {
    std::byte value{};
    const auto memory = device.allocate(1);
    device.fill(memory.get(), std::byte{1}, 1);
    device.download({&value, 1}, memory.get());
    return value == std::byte{1};
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace ridgeline
