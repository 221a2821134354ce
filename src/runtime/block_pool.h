#pragma once

#include <set>

#include "runtime/runtime.h"

namespace ridgeline {

/// Device memory for tensors that outlive their segment. A block is free again when its last pointer is
/// dropped, which the pool must outlast. The same requests get the same addresses, so that recorded launches
/// can be used again. One thread at a time uses it, and all work on its blocks is queued in order.
class BlockPool {
 public:
  /// If it `keeps_all`, work that was queued stays valid for as long as the pool lasts.
  BlockPool(Runtime& runtime, bool keeps_all) : runtime_(runtime), keeps_all_(keeps_all) {}

  /// Throws std::bad_alloc if the device is full.
  std::shared_ptr<std::byte> take(int64_t bytes);
  /// Memory of its own, for an arena that has outgrown `old`.
  std::shared_ptr<std::byte> replace(std::shared_ptr<std::byte> old, int64_t bytes);

  /// What to allocate for a size that may grow.
  static int64_t with_room(int64_t bytes) { return round_up(bytes + bytes / 4 + 1, 256); }

 private:
  Runtime& runtime_;
  bool keeps_all_;
  /// By their sizes, and then by their places in `blocks_`.
  std::set<std::pair<int64_t, size_t>> idle_;
  std::vector<std::shared_ptr<std::byte>> blocks_;
};

}  // namespace ridgeline
