#pragma once

#include "runtime/block_pool.h"
#include "runtime/executable.h"

namespace ridgeline {

/// What a call has found so far: its symbols' values, and the tensors that lie outside the arena.
struct CallState {
  struct Held {
    /// A block, or memory that is the caller's or the executable's.
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
  };

  BlockPool blocks;
  Shape symbols;
  /// For each value that owns its memory.
  std::vector<Held> held;

  Held new_block(int64_t bytes) { return {blocks.take(bytes), bytes}; }
  static Held borrowed(void* first, int64_t bytes) {
    return {{std::shared_ptr<void>(), static_cast<std::byte*>(first)}, bytes};
  }
};

}  // namespace ridgeline
