#include "base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <array>

namespace ridgeline {

std::string Hash::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

Hash hash_of(std::span<const std::byte> bytes) {
  const XXH128_hash_t digest = XXH3_128bits(bytes.data(), bytes.size());
  return {digest.high64, digest.low64};
}

Hash hash_of(std::string_view text) { return hash_of(std::as_bytes(std::span(text))); }

Hash combine(Hash first, Hash second) {
  const std::array words{first.high, first.low, second.high, second.low};
  return hash_of(std::as_bytes(std::span(words)));
}

}  // namespace ridgeline
