#include <map>
#include <mutex>

#include "runtime/devices.h"
#include "runtime/public/boundary.h"
#include "runtime/public/c_boundary.h"

struct rl_device {
  std::shared_ptr<ridgeline::Device> device;
  std::mutex mutex = {};
  std::map<void*, std::shared_ptr<std::byte>> blocks = {};
};

namespace ridgeline::api {

extern "C" rl_status rl_device_open(const char* name, rl_device** device) {
  return status_of([&] {
    require(name, "name"), require(static_cast<void*>(device), "device");
    *device = guarded([&] { return new rl_device{open_device(name, 1)}; });
  });
}

extern "C" void rl_device_destroy(rl_device* device) { delete device; }

extern "C" int rl_device_gpu(const rl_device* device) { return device->device->gpu(); }

extern "C" rl_status rl_device_allocate(rl_device* device, size_t bytes, void** memory) {
  return status_of([&] {
    require(device, "device"), require(static_cast<void*>(memory), "memory");
    const std::shared_ptr<std::byte> block =
        guarded([&] { return device->device->allocate(std::max<size_t>(bytes, 1)); });
    const std::scoped_lock lock(device->mutex);
    device->blocks[block.get()] = block;
    *memory = block.get();
  });
}

extern "C" void rl_device_release(rl_device* device, void* memory) {
  if (device == nullptr) return;
  const std::scoped_lock lock(device->mutex);
  device->blocks.erase(memory);
}

extern "C" rl_status rl_device_copy(rl_device* device, void* to, const void* from, size_t bytes,
                                    void* stream) {
  return status_of([&] {
    require(device, "device");
    if (bytes == 0) return;
    require(to, "to"), require(from, "from");
    guarded([&] {
      device->device->queue_copy(to, from, bytes, stream);
      device->device->wait(stream);
    });
  });
}

}  // namespace ridgeline::api
