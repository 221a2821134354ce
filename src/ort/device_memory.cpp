#include "ort/device_memory.h"

#include <algorithm>
#include <bit>

namespace ridgeline::ort {
namespace {

constexpr uint32_t nvidia = 0x10DE;

/// ONNX Runtime takes a GPU's for the same memory as that of its CUDA provider.
Ort::MemoryInfo memory_info(int gpu) {
  const bool is_gpu = gpu != RL_HOST;
  return {is_gpu ? "Cuda" : "Ridgeline",
          is_gpu ? OrtMemoryInfoDeviceType_GPU : OrtMemoryInfoDeviceType_NPU,
          is_gpu ? nvidia : 0,
          static_cast<uint32_t>(std::max(gpu, 0)),
          OrtDeviceMemoryType_DEFAULT,
          0,
          OrtDeviceAllocator};
}

/// Up to an eighth more, so that tensors of changing shapes share blocks.
size_t block_size(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 8, 256);
  return std::max<size_t>((bytes + step - 1) / step, 1) * step;
}

}  // namespace

DeviceMemory::DeviceMemory(const std::string& name)
    : OrtAllocator{.version = ORT_API_VERSION},
      OrtDataTransferImpl{.ort_version_supported = ORT_API_VERSION},
      device_(made(rl_device_open, rl_device_destroy, name.c_str())),
      info_(memory_info(rl_device_gpu(device()))) {
  Alloc = Reserve = [](OrtAllocator* self, size_t bytes) {
    return static_cast<DeviceMemory*>(self)->allocate(bytes);
  };
  Free = [](OrtAllocator* self, void* memory) { static_cast<DeviceMemory*>(self)->give_back(memory); };
  Info = [](const OrtAllocator* self) { return static_cast<const DeviceMemory*>(self)->info(); };

  Release = [](OrtDataTransferImpl*) noexcept {};  // The factory owns it.
  CanCopy = [](const OrtDataTransferImpl* self, const OrtMemoryDevice* from,
               const OrtMemoryDevice* to) noexcept {
    return static_cast<const DeviceMemory*>(self)->can_copy(from, to);
  };
  CopyTensors = [](OrtDataTransferImpl* self, const OrtValue** from, OrtValue** to, OrtSyncStream** streams,
                   size_t count) noexcept {
    return ort_status([&] {
      for (size_t i = 0; i < count; ++i) {
        const Ort::ConstValue source(from[i]);
        void* const stream = streams != nullptr && streams[i] != nullptr
                                 ? Ort::GetApi().SyncStream_GetHandle(streams[i])
                                 : nullptr;
        check(rl_device_copy(static_cast<DeviceMemory*>(self)->device(),
                             Ort::UnownedValue(to[i]).GetTensorMutableRawData(), source.GetTensorRawData(),
                             source.GetTensorSizeInBytes(), stream));
      }
    });
  };
}

bool DeviceMemory::can_copy(const OrtMemoryDevice* from, const OrtMemoryDevice* to) const {
  const OrtEpApi& api = Ort::GetEpApi();
  const auto is_ours = [&](const OrtMemoryDevice* place) {
    return api.MemoryDevice_AreEqual(place, api.MemoryInfo_GetMemoryDevice(info_));
  };
  const auto is_within_reach = [&](const OrtMemoryDevice* place) {
    return is_ours(place) || api.MemoryDevice_GetDeviceType(place) == OrtMemoryInfoDeviceType_CPU;
  };
  return (is_ours(from) || is_ours(to)) && is_within_reach(from) && is_within_reach(to);
}

std::shared_ptr<void> DeviceMemory::copy_of(Ort::ConstValue tensor, void* stream) {
  const std::shared_ptr<void> copy(allocate(tensor.GetTensorSizeInBytes()),
                                   [this](void* memory) { give_back(memory); });
  if (!copy) throw std::bad_alloc();
  check(
      rl_device_copy(device(), copy.get(), tensor.GetTensorRawData(), tensor.GetTensorSizeInBytes(), stream));
  return copy;
}

void* DeviceMemory::allocate(size_t bytes) noexcept {
  const size_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  void* memory = nullptr;
  if (const auto found = idle_.find(size); found != idle_.end()) {
    memory = found->second;
    idle_.erase(found);
    idle_bytes_ -= size;
  } else {
    if (idle_bytes_ > 2 * peak_bytes_) drop_idle();
    if (rl_device_allocate(device(), size, &memory) != RL_OK) drop_idle();
    if (memory == nullptr && rl_device_allocate(device(), size, &memory) != RL_OK) return nullptr;
  }
  used_[memory] = size;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_ += size);
  return memory;
}

void DeviceMemory::give_back(void* memory) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto block = used_.extract(memory);
  if (block.empty()) return;
  used_bytes_ -= block.mapped();
  idle_bytes_ += block.mapped();
  idle_.emplace(block.mapped(), memory);
}

void DeviceMemory::drop_idle() {
  for (const auto& [size, memory] : idle_) rl_device_release(device(), memory);
  idle_.clear();
  idle_bytes_ = 0;
}

}  // namespace ridgeline::ort
