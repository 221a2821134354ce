#include "api/output_pool.h"

#include <algorithm>

namespace ridgeline::api {

std::shared_ptr<void> OutputPool::take(size_t bytes) {
  std::list<Block> taken;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(idle_, bytes, &Block::bytes);
    if (found != idle_.end()) taken.splice(taken.end(), idle_, found);
  }
  if (taken.empty()) taken.push_back({bytes, allocate_(bytes)});
  void* const first = taken.front().memory.get();
  return {first, [pool = shared_from_this(), taken = std::move(taken)](void* /*first*/) mutable {
            const std::scoped_lock lock(pool->mutex_);
            pool->idle_.splice(pool->idle_.begin(), taken);
            if (pool->idle_.size() > pool->most_idle_) pool->idle_.pop_back();
          }};
}

}  // namespace ridgeline::api
