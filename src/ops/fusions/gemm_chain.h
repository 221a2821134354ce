#pragma once

#include "ops/op.h"

namespace ridgeline {

/// Convolutions or matmuls that follow each other, as a composite. A kernel takes a few rows through all of
/// them, and stores only the results. Each is one step, and the main one is the *middle*, which works on each
/// row or pixel alone. At least one of the others is there:
///
///     head        gives the middle's input. It may have a window
///     shortcut    gives the middle's residual, from any input. It may have strides
///     tail        reads the middle's result, and works on each row alone
///
/// The results are the middle's, unless only the tail reads that, and then the tail's. The inputs are in the
/// order in which the steps read them.
struct GemmChain {
  static constexpr std::string_view name = "gemm_chain";
  /// Its kernels take rows in spans of so many bytes.
  static constexpr int64_t span = 64;
  /// What lets any chain fit shared memory: the most bytes in a row that the head, the shortcut or the middle
  /// reads, the most taps of the head, and the most outputs of each layer.
  static constexpr int64_t longest_row = 256, most_taps = 9;
  static constexpr int64_t widest_head = 128, widest_middle = 1024, widest_tail = 256;
  /// The registers that a thread has for the rows that it multiplies and for their sums.
  static constexpr int64_t most_held = 184;

  std::optional<int64_t> head, shortcut, tail;
  int64_t middle = 0;

  /// Nothing unless `op` is such a composite.
  static std::optional<GemmChain> of(const Op& op);
};

}  // namespace ridgeline
