#pragma once

#include <optional>

#include "ir/constant.h"

namespace ridgeline::passes {

/// What patterns need to know of a constant's elements.
struct ConstantFacts {
  /// The element that it holds throughout, with rank 0.
  std::optional<Tensor> uniform;
  /// For each dimension, whether the elements change along it.
  std::vector<bool> varies;
  /// The shortest run along the first dimension that the rest repeats.
  int64_t period = 1;
  bool finite = true;
  /// The largest magnitude if all are whole numbers, and otherwise infinity.
  double largest_whole = 0;
  /// If its elements are n, n + 1, n + 2 ... in row-major order, that n.
  std::optional<double> counts_from;

  /// Matrices that hold one value in a band of diagonals, which crosses every row, and another outside it. A
  /// triangle is a band with one bound.
  struct Band {
    double seen, hidden;
    /// How far it reaches to the left and the right of the diagonal that ends in the last corner.
    std::optional<int64_t> behind, ahead;
  };
  std::optional<Band> band;

  std::optional<double> uniform_value() const {
    return uniform ? std::optional(uniform->real_at(0)) : std::nullopt;
  }
};

/// The elements are loaded once for each id, so that later trials do not pay for them.
const ConstantFacts& facts_of(const Constant& constant);

}  // namespace ridgeline::passes
