#pragma once

#include "base/abilities.h"

namespace ridgeline::cpu {

inline constexpr int64_t thin_channels = 13;

inline Abilities abilities(std::string_view architecture) {
  return {.blocks = {"expansion", "means", "gate", "gathers"},
          .most_recomputed = 8192,
          .quantisers = {"norm"},
          .packed_gemms = true,
          .thin_channels = thin_channels,
          .widest_head = 1024,
          .rates = architecture == "avx512" ? Rates{50, 100, 15, 500} : Rates{30, 30, 15, 500}};
}

}  // namespace ridgeline::cpu
