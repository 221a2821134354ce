#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

/// What one of a device's processors does in a nanosecond, for the heuristic's first guess.
struct Rates {
  /// Multiply-adds in FP32 and in 16 bits, and bytes moved.
  double wide = 30, narrow = 30, bytes = 15;
  /// What any kernel takes to start.
  double start_ns = 500;

  bool operator==(const Rates&) const = default;
  void fields(auto&& field) {
    field("wide", wide), field("narrow", narrow), field("bytes", bytes), field("start_ns", start_ns);
  }
};

/// What a back end's quick kernels can do, and what suits them. The passes ask this, and never which back end
/// it is. Each back end has its own in abilities.h, and a plan keeps a copy, so that it rebuilds with no
/// device. The defaults are the reference back end's. Files leave those out, so they must never change.
struct Abilities {
  /// Whether its processors are the host's threads.
  bool on_host = true;
  /// What it fuses of a mobile network's block ("expansion", "means" and "gate"), and whether it has kernels
  /// for a FusedStem ("stem"), a GemmChain ("chain") and a GatheredSum ("gathers").
  std::vector<std::string> blocks;
  /// Whether it fuses them in 16 bits too.
  bool narrow_blocks = false;
  /// Whether a norm adds a residual more cheaply than the matmul before it does.
  bool residuals_in_norms = false;

  /// Whether any epilogue costs less within its layer than as a layer of its own.
  bool cheap_epilogues = false;
  /// Past this many elements, elementwise work on a broadcast operand is quicker as a layer of its own than
  /// repeated for each. 0 if there is no such size.
  int64_t most_recomputed = 0;
  /// Whether it has one kernel for elementwise work with the views, gathers, concatenations and row-wise
  /// reductions around it (see ops/fusions/fused_loop.h).
  bool fused_loops = false;
  /// Whether its 16-bit GEMMs, and those of few rows, take prologues and several epilogues with operands (see
  /// ops/fusions/fused_gemm.h).
  bool fused_gemms = false;
  /// The operators on floats that can write 8-bit values themselves, by name.
  std::vector<std::string> quantisers;
  /// Whether its 8-bit layers are those of tensor cores: ungrouped, of up to two dimensions, with a multiple
  /// of 4 inputs that lie side by side.
  bool tensor_core_8_bits = false;
  /// Whether an 8-bit layer pads with the value 0, whatever that stands for.
  bool pads_with_zero_bits = false;
  /// Whether an 8-bit layer is bound by the floats that it writes, which are then worth narrowing.
  bool narrows_8_bit_results = false;
  /// Whether it has quick kernels for a PackedMatMul. Those of tensor cores take rows and groups of a
  /// multiple of 8, and round only by row, with 8-bit weights in one group.
  bool packed_gemms = false;

  /// Whether a convolution with the channels last needs constant weights, which it packs.
  bool packs_filters = false;
  /// An FP32 convolution with fewer inputs than this, and fewer outputs in each group, is quickest row-major.
  int64_t thin_channels = 0;
  /// Whether a narrow convolution of very few channels is worth padding or folding.
  bool widens_stems = false;
  /// Whether such a one is quickest with 16 bytes in each pixel and no strides.
  bool folds_stems = false;
  /// A narrow convolution's small groups are worth merging until they have this many channels.
  int64_t group_channels = 1;
  /// Whether a convolution of an enlarged image is quicker as one of fewer taps, on the image itself.
  bool folds_upsampling = false;
  /// Whether its attention can compute its mask, and read a cache and the new keys from where they lie.
  bool computes_attention_inputs = false;
  /// Attention with wider heads than this is quicker as matmuls and a softmax. 0 if there is no such width.
  int64_t widest_head = 0;
  /// A 16-bit layer's output channels are worth padding to a multiple of this.
  int64_t channel_multiple = 1;
  /// Whether its light kernels, and its narrow convolutions, can leave gaps between an image's pixels.
  bool gaps = false, convolution_gaps = false;

  Rates rates;

  bool fuses(std::string_view block) const { return std::ranges::count(blocks, block) > 0; }
  bool quantises_in(std::string_view op) const { return std::ranges::count(quantisers, op) > 0; }

  bool operator==(const Abilities&) const = default;
  void fields(auto&& field) {
    field("on_host", on_host), field("blocks", blocks), field("narrow_blocks", narrow_blocks),
        field("residuals_in_norms", residuals_in_norms), field("cheap_epilogues", cheap_epilogues),
        field("fused_loops", fused_loops), field("fused_gemms", fused_gemms), field("quantisers", quantisers),
        field("tensor_core_8_bits", tensor_core_8_bits), field("pads_with_zero_bits", pads_with_zero_bits),
        field("narrows_8_bit_results", narrows_8_bit_results), field("packs_filters", packs_filters),
        field("widens_stems", widens_stems), field("channel_multiple", channel_multiple), field("gaps", gaps),
        field("convolution_gaps", convolution_gaps), field("rates", rates),
        field("most_recomputed", most_recomputed), field("folds_stems", folds_stems),
        field("group_channels", group_channels), field("folds_upsampling", folds_upsampling),
        field("computes_attention_inputs", computes_attention_inputs), field("packed_gemms", packed_gemms),
        field("thin_channels", thin_channels), field("widest_head", widest_head);
  }
};

}  // namespace ridgeline
