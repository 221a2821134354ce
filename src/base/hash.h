#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace ridgeline {

/// A 128-bit XXH3 digest. It is the same on every machine and in every release, so files may hold it.
struct Hash {
  uint64_t high = 0;
  uint64_t low = 0;

  std::string hex() const;
  auto operator<=>(const Hash&) const = default;
};

Hash hash_of(std::span<const std::byte> bytes);
Hash hash_of(std::string_view text);
/// As `hash_of` all that `next` gives before it gives nothing.
Hash hash_of_pieces(const std::function<std::span<const std::byte>()>& next);
/// Order matters.
Hash combine(Hash first, Hash second);

}  // namespace ridgeline
