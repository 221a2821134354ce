#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "ort/boundary.h"

namespace ridgeline::ort {

/// Lets ONNX Runtime keep tensors on a device: it allocates them, and copies them from and to the host.
class DeviceMemory : public OrtAllocator, public OrtDataTransferImpl {
 public:
  explicit DeviceMemory(const std::string& name);

  rl_device* device() const { return device_.get(); }
  const OrtMemoryInfo* info() const { return info_; }
  bool holds(Ort::ConstValue tensor) const {
    return tensor.GetTensorMemoryInfo().GetDeviceType() == info_.GetDeviceType();
  }
  /// Its elements, on the device.
  std::shared_ptr<void> copy_of(Ort::ConstValue tensor, void* stream);

 private:
  void* allocate(size_t bytes) noexcept;
  void give_back(void* memory) noexcept;
  void drop_idle();
  bool can_copy(const OrtMemoryDevice* from, const OrtMemoryDevice* to) const;

  Owned<rl_device> device_;
  Ort::MemoryInfo info_;
  std::mutex mutex_;
  /// Freeing waits for the whole GPU, so blocks are kept for later calls. Both hold each block's size.
  std::map<void*, size_t> used_;
  std::multimap<size_t, void*> idle_;
  size_t used_bytes_ = 0, idle_bytes_ = 0, peak_bytes_ = 0;
};

}  // namespace ridgeline::ort
