#pragma once

#include <bit>
#include <cmath>
#include <concepts>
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
template <std::floating_point Real>
auto sort_key(Real value) {
  using Key = std::conditional_t<std::is_same_v<Real, float>, uint32_t, uint64_t>;
  constexpr int sign = 8 * sizeof(Key) - 1;
  const auto bits = std::bit_cast<Key>(value + Real{0});
  return (bits ^ (-(bits >> sign) | Key{1} << sign)) | -static_cast<Key>(std::isnan(value));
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
