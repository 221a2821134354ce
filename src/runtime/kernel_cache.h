#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "tactics/device.h"

namespace ridgeline {

/// Compiled kernels, by problem and tactic. Any thread may use it.
class KernelCache {
 public:
  /// `trim` keeps at most `idle_limit` kernels that nothing else holds.
  KernelCache(const Device& device, size_t idle_limit) : device_(device), idle_limit_(idle_limit) {}

  /// Throws Error if the tactic cannot be had. A failure is remembered as a kernel is.
  std::shared_ptr<const Kernel> get(const Problem& problem, const Tactic& tactic);
  /// Has the provider do what it can ahead for a kernel that is not here. A failure is left to `get`.
  void compile_ahead(const Problem& problem, const Tactic& tactic) const;

  /// Drops the idle kernels that were asked for longest ago.
  void trim();
  size_t size() const;

 private:
  struct Entry {
    std::shared_ptr<const Kernel> kernel;
    std::string failure;
    uint64_t last_use = 0;
  };

  const Device& device_;
  size_t idle_limit_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  uint64_t clock_ = 0;
};

/// Null if the device has no provider of that name.
const Provider* find_provider(const Device& device, std::string_view name);

}  // namespace ridgeline
