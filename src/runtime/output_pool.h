#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

namespace ridgeline {

/// Hands out memory, and keeps some of what is dropped for the next request of its size. That spares a GPU's
/// slow allocations, and brings the same addresses again, for which launches are already recorded.
class OutputPool : public std::enable_shared_from_this<OutputPool> {
 public:
  using Allocate = std::function<std::shared_ptr<std::byte>(size_t bytes)>;
  /// Returns once nothing that was queued can still use the memory that has been dropped.
  using Settle = std::function<void()>;

  /// Without `settle`, dropped memory is free at once. With it, it is used again only after `most_idle`
  /// blocks have gathered and it has been called, so that one wait serves many runs.
  OutputPool(Allocate allocate, size_t most_idle, Settle settle = {})
      : allocate_(std::move(allocate)), settle_(std::move(settle)), most_idle_(most_idle) {}

  /// One thread at a time takes, but any may drop. The result keeps the pool alive.
  /// If the size `varies` from call to call, the block may be up to twice as large.
  std::shared_ptr<void> take(size_t bytes, bool varies);

 private:
  struct Block {
    size_t bytes;
    std::shared_ptr<std::byte> memory;
  };

  /// Moves what has been dropped to `idle_`, if it is time to.
  void recycle();

  Allocate allocate_;
  Settle settle_;
  size_t most_idle_;
  std::mutex mutex_;
  /// In both, the one dropped last comes first. Only the first is under the mutex.
  std::list<Block> dropped_, idle_;
};

}  // namespace ridgeline
