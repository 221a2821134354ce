#pragma once

#include <atomic>
#include <functional>

#include "ops/plugin_calls.h"
#include "tactics/device.h"

namespace ridgeline {

/// Sets Arguments::fault, if there is one. Any thread may call it.
inline void report(int32_t* fault) {
  if (fault != nullptr) std::atomic_ref(*fault).store(1, std::memory_order_relaxed);
}

/// A kernel that works on host memory.
class HostKernel : public Kernel {
 public:
  /// Has finished when it returns. Several threads may run one kernel at once, each with its own workspace.
  virtual void run(const Arguments& arguments) const = 0;
  /// `run` on `arguments`, with all that can be prepared for them prepared. The kernel must outlive it.
  virtual std::function<void()> bind(const Arguments& arguments) const {
    return [this, arguments] { run(arguments); };
  }
};

/// A device whose memory is the host's. Its providers make HostKernels.
class HostDevice : public Device {
 public:
  /// The plugins' providers and the generic one are added after `providers`. A plugin's kernel splits its
  /// work by `in_parallel`.
  HostDevice(DeviceInfo info, std::vector<std::unique_ptr<Provider>> providers,
             InParallel in_parallel = on_one_thread);

  const DeviceInfo& info() const override { return info_; }
  std::span<const std::unique_ptr<Provider>> providers() const override { return providers_; }

  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  void upload(void* to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, const void* from) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void fill(void* to, std::byte value, size_t bytes) override;
  Difference compare(const void* a, const void* b, DType type, int64_t count) override;
  std::unique_ptr<Replay> record(std::vector<Launch> launches) override;
  void queue(std::span<const Launch> launches, Stream stream) override;
  std::shared_ptr<const Kernel> nan_spreader(const std::vector<TensorType>& outputs) override;
  Hasher hasher_of(std::vector<std::span<const std::byte>> ranges) override;

 private:
  DeviceInfo info_;
  std::vector<std::unique_ptr<Provider>> providers_;
};

}  // namespace ridgeline
