#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ir/constant.h"
#include "tactics/device.h"

namespace ridgeline {

/// A constant in device memory, in the form that some kernel wants.
struct Weight {
  std::shared_ptr<std::byte> memory;
  int64_t bytes = 0;
};

/// The weights on a device, one copy for each constant and packing however many engines use it.
class WeightStore {
 public:
  struct Request {
    Constant constant;
    /// The kernel that takes it as input `input`, or null for the row-major elements.
    const Kernel* kernel = nullptr;
    size_t input = 0;
  };

  using Allocate = std::function<std::shared_ptr<std::byte>(size_t bytes)>;

  /// `trim` keeps at most `idle_limit` bytes that nothing else holds.
  WeightStore(Device& device, int threads, int64_t idle_limit, Allocate allocate)
      : device_(device), threads_(threads), idle_limit_(idle_limit), allocate_(std::move(allocate)) {}

  /// A weight for each request. Those that are missing are loaded and packed in parallel, and each leaves
  /// the host as soon as it is uploaded.
  std::vector<Weight> get(const std::vector<Request>& requests);

  /// Device memory for any purpose. Idle weights give way before this throws std::bad_alloc.
  std::shared_ptr<std::byte> allocate(int64_t bytes);

  /// Drops the idle weights that were asked for longest ago.
  void trim() { keep_idle(idle_limit_); }
  /// Likewise, until they are no more than those in use.
  void trim_to_use();
  /// Of all that it holds, idle or not.
  int64_t bytes() const;

 private:
  struct Entry {
    Weight weight;
    uint64_t last_use = 0;
  };
  using Key = std::pair<Hash, std::string>;

  void keep_idle(int64_t limit);

  Device& device_;
  int threads_;
  int64_t idle_limit_;
  Allocate allocate_;
  std::map<Key, Entry> entries_;
  uint64_t clock_ = 0;
};

}  // namespace ridgeline
