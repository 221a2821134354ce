#pragma once

#include "base/abilities.h"

namespace ridgeline::cuda {

/// `capability` is 90 for sm_90.
inline Abilities abilities(int capability) {
  using Names = std::vector<std::string>;
  return {.on_host = false,
          .blocks = capability == 90 ? Names{"means", "stem", "chain"} : Names{"means"},
          .narrow_blocks = true,
          .residuals_in_norms = true,
          .cheap_epilogues = true,
          .fused_loops = true,
          // Elsewhere the libraries' large GEMMs are faster than ours by more than fusion gains.
          .fused_gemms = capability == 90,
          .quantisers = {"norm", "attention", "conv", "matmul"},
          .tensor_core_8_bits = true,
          .pads_with_zero_bits = true,
          .narrows_8_bit_results = true,
          .packed_gemms = true,
          .packs_filters = true,
          .widens_stems = true,
          .folds_stems = capability == 90,
          .group_channels = 32,
          .folds_upsampling = true,
          .computes_attention_inputs = true,
          .widest_head = 512,
          .channel_multiple = 8,
          .gaps = true,
          // Only our own kernels for Hopper's tensor cores are as fast that way as the best without gaps.
          .convolution_gaps = capability == 90,
          .rates = capability >= 90 ? Rates{190, 3000, 20, 2000} : Rates{90, 1000, 13, 2500}};
}

}  // namespace ridgeline::cuda
