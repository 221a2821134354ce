#pragma once

#include "ops/op.h"

namespace ridgeline {

/// A network's first convolution with the work around it, as a composite whose main step it is. The steps
/// before that give its image, and are Pointwise steps, Pads with a constant, transposes and reshapes. One
/// max pool may follow it. The last step gives the one result.
struct FusedStem {
  static constexpr std::string_view name = "fused_stem";
  /// The image has this many channels, once it is padded.
  static constexpr int64_t channels = 4;

  std::optional<Pool> pool;

  /// Nothing unless `op` is such a composite.
  static std::optional<FusedStem> of(const Op& op);
  /// Whether there is a quick kernel for such a convolution, and for such a pool of so many channels after
  /// it.
  static bool takes(const Conv& conv, const Shape& weights);
  static bool takes(const Pool& pool, DType type, int64_t count);
};

}  // namespace ridgeline
