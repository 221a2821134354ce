#pragma once

#include <vector>

#include "ir/op.h"

namespace ridgeline {

/// A Resize along one axis: output i is the sum, over t < count, of
/// weights[i * count + t] * input[indices[i * count + t]]. Indices are always in range.
struct ResizeTaps {
  int64_t count = 1;
  std::vector<int64_t> indices;
  std::vector<float> weights;

  /// Whether the axis passes through unchanged.
  bool is_identity(int64_t input_size) const;
};

/// Every back end resizes by these taps, so the coordinate rules stand in one place.
ResizeTaps resize_taps(const Resize& resize, size_t axis, int64_t input_size);

}  // namespace ridgeline
