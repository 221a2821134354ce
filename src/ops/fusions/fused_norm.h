#pragma once

#include "ops/op.h"

namespace ridgeline {

/// A Norm that also stores what it holds anyway. With neither of these it is the plain operator.
struct FusedNorm {
  Norm norm;
  /// Whether a second output is x + residual.
  bool keep_sum = false;
  /// Whether a last output holds the result as floats, beside the first one's quantised values.
  bool keep_floats = false;
  /// Whether its tensors are f64. Any narrower floats are summed in f32.
  bool doubles = false;

  /// Nothing unless `op` is a Norm or such a composite.
  static std::optional<FusedNorm> of(const Op& op);
  Op op() const;
};

}  // namespace ridgeline
