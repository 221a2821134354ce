#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>

#include "ridgeline/engine.h"
#include "runtime/kernel_cache.h"
#include "runtime/weight_store.h"

namespace ridgeline {

class Ranker;

/// An open device, with the kernels and weights that all engines on it share. What no engine uses is kept
/// for the next one, within a bound. One thread at a time uses a runtime and all that is made from it, or
/// holds its `mutex`.
class Runtime {
 public:
  /// `threads` compile kernels and pack weights. 0 means every processor available. `database` is as
  /// `Ranker::open` takes it.
  explicit Runtime(std::shared_ptr<Device> device, int threads = 0,
                   const std::filesystem::path& database = {}, api::Allocator allocator = {});

  Device& device() const { return *device_; }
  int threads() const { return threads_; }
  std::recursive_mutex& mutex() { return mutex_; }
  /// Device memory, from the user's allocator if there is one. Any thread may ask.
  std::shared_ptr<std::byte> allocate(size_t bytes) const;
  KernelCache& kernels() { return kernels_; }
  WeightStore& weights() { return weights_; }
  /// Any thread may ask. Unless a database was named, the first to ask opens it.
  const Ranker& ranker();

  /// For runs on inputs that no caller chose. An index that is out of range then gives NaN or 0, and the
  /// range guard sends no call down its wide path.
  void expect_random_inputs() { has_random_inputs_ = true; }
  bool has_random_inputs() const { return has_random_inputs_; }

  /// Brings what is idle back within its bounds.
  void trim();

  /// Whether the user has been told that the workspace limit costs a layer its quick kernels.
  std::atomic_flag warned_of_workspace;

 private:
  std::shared_ptr<Device> device_;
  int threads_;
  api::Allocator allocator_;
  std::recursive_mutex mutex_;
  bool has_random_inputs_ = false;
  KernelCache kernels_;
  WeightStore weights_;
  std::once_flag ranker_opened_;
  std::shared_ptr<const Ranker> ranker_;
};

}  // namespace ridgeline
