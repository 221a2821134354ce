#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

namespace ridgeline::api {

/// Hands out memory, and keeps some of what is dropped for the next request of its size. That spares a GPU's
/// slow allocations, and brings the same addresses again, for which launches are already recorded.
class OutputPool : public std::enable_shared_from_this<OutputPool> {
 public:
  using Allocate = std::function<std::shared_ptr<std::byte>(size_t bytes)>;

  OutputPool(Allocate allocate, size_t most_idle) : allocate_(std::move(allocate)), most_idle_(most_idle) {}

  /// Any thread may drop it. It keeps the pool alive.
  std::shared_ptr<void> take(size_t bytes);

 private:
  struct Block {
    size_t bytes;
    std::shared_ptr<std::byte> memory;
  };

  Allocate allocate_;
  size_t most_idle_;
  std::mutex mutex_;
  /// The one dropped last comes first.
  std::list<Block> idle_;
};

}  // namespace ridgeline::api
