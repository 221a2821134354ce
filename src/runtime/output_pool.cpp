#include "runtime/output_pool.h"

#include <algorithm>

namespace ridgeline {
namespace {

/// Large outputs come from long runs, beside which a wait costs little.
constexpr size_t most_unsettled_bytes = size_t{256} << 20;

}  // namespace

void OutputPool::recycle() {
  std::list<Block> dropped;
  {
    const std::scoped_lock lock(mutex_);
    size_t bytes = 0;
    for (const Block& block : dropped_) bytes += block.bytes;
    if (settle_ && dropped_.size() < most_idle_ && bytes < most_unsettled_bytes) return;
    dropped.swap(dropped_);
  }
  if (settle_) settle_();
  idle_.splice(idle_.begin(), dropped);
  while (idle_.size() > most_idle_) idle_.pop_back();
}

std::shared_ptr<void> OutputPool::take(size_t bytes, bool varies) {
  const auto fits = [&](const Block& block) {
    return block.bytes >= bytes && block.bytes <= (varies ? 2 * bytes : bytes);
  };
  if (std::ranges::none_of(idle_, fits)) recycle();
  // A cache is a little longer in each call.
  const size_t room = varies ? bytes + bytes / 8 : bytes;
  std::list<Block> taken;
  const auto found = std::ranges::find_if(idle_, fits);
  found != idle_.end() ? taken.splice(taken.end(), idle_, found) : taken.push_back({room, allocate_(room)});
  void* const first = taken.front().memory.get();
  return {first, [pool = shared_from_this(), taken = std::move(taken)](void* /*first*/) mutable {
            const std::scoped_lock lock(pool->mutex_);
            pool->dropped_.splice(pool->dropped_.begin(), taken);
            if (pool->dropped_.size() > pool->most_idle_) pool->dropped_.pop_back();
          }};
}

}  // namespace ridgeline
