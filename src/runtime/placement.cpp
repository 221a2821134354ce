#include "runtime/placement.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

// Two buffers share memory only if the order of the streams and the waits for data already put every use of
// one before the other is written. So the arena adds no waits, and never serialises parallel branches.

namespace ridgeline {
namespace {

/// A buffer that meets more is set aside, which keeps the time linear in the number of buffers.
constexpr size_t most_neighbours = 512;

/// The gaps in a range that has no end.
class FreeSpace {
 public:
  explicit FreeSpace(int64_t first) { add(first, INT64_MAX - first); }

  /// From the tightest gap.
  int64_t take(int64_t bytes) {
    const auto [size, offset] = *by_size_.lower_bound({bytes, 0});
    remove(offset);
    add(offset + bytes, size - bytes);
    return offset;
  }

  void give(int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    if (sizes_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (const auto next = sizes_.lower_bound(offset); next != sizes_.begin()) {
      if (const auto [before, size] = *std::prev(next); before + size == offset)
        return add(before, remove(before) + bytes);
    }
    add(offset, bytes);
  }

 private:
  void add(int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    sizes_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }
  int64_t remove(int64_t offset) {
    const int64_t bytes = sizes_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<int64_t, int64_t> sizes_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

/// Places buffers one by one. Each is compared only with those that may be alive at the same time.
class Placer {
 public:
  /// The buffer is not in use before the step `begin`, nor from `end` on.
  struct Life {
    ArenaBuffer* buffer;
    int64_t begin, end;
  };

  Life life_of(ArenaBuffer& buffer) const {
    const auto is_in_use = [&](const StreamSteps& settled) {
      return buffer.kept || !std::ranges::equal(buffer.last_uses, settled, std::less_equal<>());
    };
    const int64_t end = std::ranges::partition_point(settled_, is_in_use) - settled_.begin();
    return {&buffer, buffer.births.empty() ? -1 : static_cast<int64_t>(buffer.births.front()), end};
  }

  explicit Placer(const Ordering& ordering) : ordering_(ordering), settled_(ordering.finished) {
    for (size_t step = settled_.size(); step-- > 1;) {
      std::ranges::transform(settled_[step - 1], settled_[step], settled_[step - 1].begin(),
                             std::ranges::min);
    }
  }

  void place(ArenaBuffer& buffer, bool warm) {
    const Life life = life_of(buffer);
    const auto rivals = rivals_of(life);
    if (!rivals) return crowded_.push_back(life);
    buffer.offset = find_place(buffer, *rivals, warm ? warmest_place(life) : -1);
    end_ = std::max(end_, buffer.end());
    by_length_[std::bit_ceil<uint64_t>(life.end - life.begin)].emplace(life.begin, life);
    if (warm && !buffer.kept)
      by_death_.emplace(std::pair(std::ranges::max(buffer.last_uses), -buffer.offset), &buffer);
  }

  /// Puts those that were set aside behind all others, as an allocator would while the steps run.
  void finish() {
    std::ranges::stable_sort(crowded_, {}, &Life::begin);
    FreeSpace space(end_);
    std::multimap<int64_t, const ArenaBuffer*> by_end;
    for (const auto& [buffer, begin, end] : crowded_) {
      while (!by_end.empty() && by_end.begin()->first <= begin) {
        const ArenaBuffer* done = by_end.extract(by_end.begin()).mapped();
        space.give(done->offset, done->bytes);
      }
      buffer->offset = space.take(buffer->bytes);
      by_end.emplace(end, buffer);
    }
  }

 private:
  bool ends_before(const ArenaBuffer& first, const ArenaBuffer& second) const {
    const auto is_later = [&](size_t birth) { return ordering_.all_before(first.last_uses, birth); };
    return !first.kept && !second.births.empty() && std::ranges::all_of(second.births, is_later);
  }

  /// The placed buffers with which it cannot share memory, in the order of their offsets. Nothing if it
  /// has too many neighbours.
  std::optional<std::vector<const ArenaBuffer*>> rivals_of(const Life& life) const {
    std::vector<const ArenaBuffer*> rivals;
    size_t neighbours = 0;
    for (const auto& [longest, lives] : by_length_) {
      const auto last = lives.lower_bound(life.end);
      for (auto other = lives.upper_bound(life.begin - longest); other != last; ++other) {
        if (++neighbours > most_neighbours) return std::nullopt;
        const ArenaBuffer& rival = *other->second.buffer;
        if (!ends_before(rival, *life.buffer) && !ends_before(*life.buffer, rival)) rivals.push_back(&rival);
      }
    }
    std::ranges::sort(rivals, {}, &ArenaBuffer::offset);
    return rivals;
  }

  /// The tightest gap among `rivals`, or else the end of them all. `wish` is taken instead if it is free.
  static int64_t find_place(const ArenaBuffer& buffer, const std::vector<const ArenaBuffer*>& rivals,
                            int64_t wish) {
    int64_t best = -1;
    int64_t best_gap = INT64_MAX;
    int64_t free_from = 0;
    for (const ArenaBuffer* other : rivals) {
      if (wish < other->end() && other->offset < wish + buffer.bytes) wish = -1;
      if (const int64_t gap = other->offset - free_from; gap >= buffer.bytes && gap < best_gap) {
        best = free_from;
        best_gap = gap;
      }
      free_from = std::max(free_from, other->end());
    }
    if (wish >= 0) return wish;
    return best >= 0 ? best : free_from;
  }

  /// Where the buffer lies that died last before this one is written and is large enough, or -1.
  int64_t warmest_place(const Life& life) const {
    const std::ranges::subrange earlier(by_death_.begin(), by_death_.lower_bound({life.begin, INT64_MIN}));
    for (const auto& [death, other] : std::views::reverse(earlier)) {
      if (other->bytes >= life.buffer->bytes && ends_before(*other, *life.buffer)) return other->offset;
    }
    return -1;
  }

  const Ordering& ordering_;
  /// For each step, what has surely finished when it or any later step starts.
  std::vector<StreamSteps> settled_;
  /// By a bound on their lengths, and then by their beginnings.
  std::map<int64_t, std::multimap<int64_t, Life>> by_length_;
  /// By their last uses, and then from the highest offset down.
  std::multimap<std::pair<int64_t, int64_t>, const ArenaBuffer*> by_death_;
  std::vector<Life> crowded_;
  int64_t end_ = 0;
};

}  // namespace

std::vector<std::vector<size_t>> buffers_below(std::vector<ArenaBuffer>& buffers, const Ordering& ordering) {
  const Placer placer(ordering);
  // The highest buffer so far, from each step on.
  std::map<int64_t, std::optional<size_t>> skyline{{INT64_MIN, std::nullopt}};
  const auto split_at = [&](int64_t step) {
    return skyline.try_emplace(step, std::prev(skyline.upper_bound(step))->second).first;
  };
  std::vector<std::vector<size_t>> below(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Placer::Life life = placer.life_of(buffers[i]);
    const auto first = split_at(life.begin), last = split_at(life.end);
    for (auto span = first; span != last; ++span) {
      if (span->second) below[i].push_back(*span->second);
    }
    skyline.erase(std::next(first), last);
    first->second = i;
  }
  return below;
}

void place_buffers(std::vector<ArenaBuffer>& buffers, const Ordering& ordering, std::string_view reuse) {
  if (reuse == "off") {
    for (size_t i = 1; i < buffers.size(); ++i) buffers[i].offset = buffers[i - 1].end();
    return;
  }
  std::vector<ArenaBuffer*> queue;
  for (ArenaBuffer& buffer : buffers) queue.push_back(&buffer);
  if (reuse == "smallest") std::ranges::stable_sort(queue, std::greater<>(), &ArenaBuffer::bytes);
  Placer placer(ordering);
  for (ArenaBuffer* buffer : queue) placer.place(*buffer, reuse == "recent");
  placer.finish();
}

}  // namespace ridgeline
