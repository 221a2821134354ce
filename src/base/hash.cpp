#include "base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <array>
#include <memory>

namespace ridgeline {

std::string Hash::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

Hash hash_of(std::span<const std::byte> bytes) {
  const XXH128_hash_t digest = XXH3_128bits(bytes.data(), bytes.size());
  return {digest.high64, digest.low64};
}

Hash hash_of(std::string_view text) { return hash_of(std::as_bytes(std::span(text))); }

Hash hash_of_pieces(const std::function<std::span<const std::byte>()>& next) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_128bits_reset(state.get());
  for (auto piece = next(); !piece.empty(); piece = next())
    XXH3_128bits_update(state.get(), piece.data(), piece.size());
  const XXH128_hash_t digest = XXH3_128bits_digest(state.get());
  return {digest.high64, digest.low64};
}

Hash combine(Hash first, Hash second) {
  const std::array words{first.high, first.low, second.high, second.low};
  return hash_of(std::as_bytes(std::span(words)));
}

}  // namespace ridgeline
