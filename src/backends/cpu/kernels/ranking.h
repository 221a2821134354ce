#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

// Finding the best few of many numbers, in order, in time linear in their count.

namespace ridgeline::cpu {

/// A number as a key that sorts as it does, and where it came from.
template <class Key>
struct Keyed {
  Key key, index;
};

/// NaN is larger than any number, and the two zeros are equal.
inline uint32_t sort_key(float value) {
  const auto bits = std::bit_cast<uint32_t>(value + 0.F);
  return (bits ^ (-(bits >> 31) | uint32_t{1} << 31)) | -static_cast<uint32_t>(std::isnan(value));
}
inline uint64_t sort_key(double value) {
  const auto bits = std::bit_cast<uint64_t>(value + 0.);
  return (bits ^ (-(bits >> 63) | uint64_t{1} << 63)) | -static_cast<uint64_t>(std::isnan(value));
}
inline uint64_t sort_key(int64_t value) {
  return static_cast<uint64_t>(value) ^ uint64_t { 1 } << 63;
}

/// Throws UserError if there are too many entries to count in 32 bits.
void require_rankable(int64_t entries);

/// The `count` of `entries` that have the least keys, in order. Equals keep their order, which is that of
/// their indices. It overwrites `entries` and as many at `spare`, and the result lies in one of the two.
/// `Key` is uint32_t or uint64_t.
template <class Key>
std::span<Keyed<Key>> least_in_order(std::span<Keyed<Key>> entries, Keyed<Key>* spare, size_t count);

}  // namespace ridgeline::cpu
