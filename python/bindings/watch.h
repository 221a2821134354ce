#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace ridgeline::api::python {

/// Hashes some of a caller's memory, to learn whether it has changed. Any thread may use it.
class Watch {
 public:
  /// Each is an address and a count of bytes. The caller keeps them alive.
  using Ranges = std::vector<std::pair<uintptr_t, size_t>>;

  /// `device` is "cpu" or "cuda:N".
  Watch(const std::string& device, const Ranges& ranges);

  /// It waits for the work that `stream` has been given.
  std::pair<uint64_t, uint64_t> hash(uintptr_t stream) const { return hash_(stream); }

 private:
  std::function<std::pair<uint64_t, uint64_t>(uintptr_t)> hash_;
};

}  // namespace ridgeline::api::python
