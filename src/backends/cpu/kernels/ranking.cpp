#include "backends/cpu/kernels/ranking.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace ridgeline::cpu {
namespace {

/// Up to this many are kept in order by insertion.
constexpr size_t few_wanted = 12, few_entries = 40;

template <class Key>
void insert_least(std::span<Keyed<Key>> entries, size_t count) {
  for (size_t i = 1; i < entries.size(); ++i) {
    const Keyed<Key> entry = entries[i];
    if (i >= count && entry.key >= entries[count - 1].key) continue;
    size_t place = std::min(i, count - 1);
    for (; place > 0 && entry.key < entries[place - 1].key; --place) entries[place] = entries[place - 1];
    entries[place] = entry;
  }
}

/// The same without a branch, which so few entries would seldom let the processor foresee.
void select_least(std::span<Keyed<uint32_t>> entries, size_t count) {
  std::array<uint64_t, few_entries> words;
  for (size_t i = 0; i < entries.size(); ++i) words[i] = uint64_t{entries[i].key} << 32 | entries[i].index;
  uint64_t bar = 0;
  for (size_t place = 0; place < count; ++place) {
    // Those below the bar wrap round to the top.
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < entries.size(); ++i) least = std::min(least, words[i] - bar);
    bar += least;
    entries[place] = {static_cast<uint32_t>(bar >> 32), static_cast<uint32_t>(bar)};
    ++bar;
  }
}

/// The least key, and the bits that the distances from it need.
template <class Key>
std::pair<Key, int> spread_of(std::span<Keyed<Key>> entries) {
  Key low = std::numeric_limits<Key>::max(), high = 0;
  for (const Keyed<Key>& entry : entries) low = std::min(low, entry.key), high = std::max(high, entry.key);
  return {low, std::bit_width(high - low)};
}

/// Drops entries that a histogram shows cannot be among the `count` least.
template <class Key>
std::span<Keyed<Key>> thinned(std::span<Keyed<Key>> entries, size_t count) {
  constexpr int bucket_bits = 10;
  const auto [low, bits] = spread_of(entries);
  const int shift = std::max(bits - bucket_bits, 0);
  std::array<uint32_t, size_t{1} << bucket_bits> sizes{};
  for (const Keyed<Key>& entry : entries) ++sizes[(entry.key - low) >> shift];
  Key last = 0;
  for (size_t total = sizes[0]; total < count;) total += sizes[++last];
  size_t kept = 0;
  for (const Keyed<Key> entry : entries) {
    entries[kept] = entry;
    kept += (entry.key - low) >> shift <= last ? 1 : 0;
  }
  return entries.first(kept);
}

template <class Key>
std::span<Keyed<Key>> radix_sorted(std::span<Keyed<Key>> entries, Keyed<Key>* spare) {
  const auto [low, bits] = spread_of(entries);
  for (int shift = 0; shift < bits; shift += 8) {
    const auto digit = [&](const Keyed<Key>& entry) { return (entry.key - low) >> shift & 255; };
    std::array<uint32_t, 256> places{};
    for (const Keyed<Key>& entry : entries) ++places[digit(entry)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), uint32_t{0});
    for (const Keyed<Key> entry : entries) spare[places[digit(entry)]++] = entry;
    entries = {std::exchange(spare, entries.data()), entries.size()};
  }
  return entries;
}

}  // namespace

void require_rankable(int64_t entries) {
  if (entries > std::numeric_limits<uint32_t>::max()) throw UserError("it cannot sort {} numbers", entries);
}

template <class Key>
std::span<Keyed<Key>> least_in_order(std::span<Keyed<Key>> entries, Keyed<Key>* spare, size_t count) {
  if (count == 0) return {};
  if (count > few_wanted) {
    for (size_t before = SIZE_MAX;
         entries.size() > std::max(2 * count, 4 * few_entries) && entries.size() < before / 2;) {
      before = entries.size();
      entries = thinned(entries, count);
    }
    if (entries.size() > few_entries) return radix_sorted(entries, spare).first(count);
  }
  if constexpr (std::is_same_v<Key, uint32_t>) {
    if (entries.size() <= few_entries && count <= few_wanted)
      return select_least(entries, count), entries.first(count);
  }
  insert_least(entries, count);
  return entries.first(count);
}

template std::span<Keyed<uint32_t>> least_in_order(std::span<Keyed<uint32_t>>, Keyed<uint32_t>*, size_t);
template std::span<Keyed<uint64_t>> least_in_order(std::span<Keyed<uint64_t>>, Keyed<uint64_t>*, size_t);

}  // namespace ridgeline::cpu
