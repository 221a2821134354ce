#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace ridgeline {

/// What it costs to choose just one of two items.
struct Tie {
  size_t one = 0, other = 0;
  double cost = 0;
};

/// The items whose gains, less the ties that choosing them breaks, come to the most. A gain may be negative,
/// and a cost may not. Of equal choices it is the smallest.
std::vector<bool> best_subset(std::span<const double> gains, std::span<const Tie> ties);

}  // namespace ridgeline
