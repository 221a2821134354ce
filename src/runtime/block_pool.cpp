#include "runtime/block_pool.h"

namespace ridgeline {
namespace {

/// A block serves requests down to this many times smaller, and grows for those up to as many times larger.
constexpr int64_t widest_fit = 8;

}  // namespace

std::shared_ptr<std::byte> BlockPool::replace(std::shared_ptr<std::byte> old, int64_t bytes) {
  if (old && keeps_all_) blocks_.push_back(old);
  if (old && !keeps_all_) runtime_.device().wait_for_all();
  old.reset();
  const std::scoped_lock lock(runtime_.mutex());
  return runtime_.weights().allocate(bytes);
}

std::shared_ptr<std::byte> BlockPool::take(int64_t bytes) {
  auto found = idle_.lower_bound({bytes, 0});
  if (found == idle_.end() || found->first > widest_fit * with_room(bytes)) {
    size_t index = blocks_.size();
    if (found != idle_.begin() && std::prev(found)->first * widest_fit > bytes) {
      index = idle_.extract(std::prev(found)).value().second;
    } else {
      blocks_.emplace_back();
    }
    std::shared_ptr<std::byte> larger = replace(std::move(blocks_[index]), with_room(bytes));
    blocks_[index] = std::move(larger);
    found = idle_.emplace(with_room(bytes), index).first;
  }
  // The entry itself goes back, so that neither way allocates one.
  auto entry = idle_.extract(found);
  std::byte* const first = blocks_[entry.value().second].get();
  return {first,
          [this, entry = std::move(entry)](std::byte* /*first*/) mutable { idle_.insert(std::move(entry)); }};
}

}  // namespace ridgeline
