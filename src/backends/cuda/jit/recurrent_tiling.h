#pragma once

#include "backends/cuda/jit/recipe.h"

// How kernels/recurrent.cuh shares a layer out, in the words of that file.

namespace ridgeline::cuda {

struct RecurrentSizes {
  int64_t steps, batch, directions, gates, units, weight_bytes;

  explicit RecurrentSizes(const Problem& problem);
  int64_t teams(int64_t rows) const { return directions * ceil_div(batch, rows); }
};

struct RecurrentTiling {
  RecurrentSizes sizes;
  /// Of a team, and of a block.
  int64_t rows, units;
  int64_t split;
  bool clustered;

  int64_t sharers() const;
  bool cooperates() const { return !clustered && sharers() > 1; }
  int64_t threads() const { return 2 * units * split; }
  int64_t depths() const;
  int64_t held() const;
  /// The words from one row of the state to the next.
  int64_t pitch() const;
  int64_t shared_bytes() const;
  /// With a block on each multiprocessor.
  int64_t teams_at_once(const Target& target) const;

  bool fits(const Target& target) const;
  /// Nanoseconds.
  double cost(const Target& target) const;
};

/// Those that fit, the fastest first. There are none if the weights are too many.
std::vector<RecurrentTiling> recurrent_tilings(const RecurrentSizes& sizes, bool clusters,
                                               const Target& target);

}  // namespace ridgeline::cuda
