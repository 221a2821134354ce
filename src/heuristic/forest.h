#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace ridgeline {

/// A regression tree that asks the same question at each node of a level, so that it is read without
/// branches.
struct Tree {
  static constexpr int depth = 4;

  std::array<uint8_t, depth> features{};
  std::array<float, depth> thresholds{};
  /// In thousandths, so that a stored tree gives exactly what the fitted one did.
  std::array<int16_t, 1 << depth> leaves{};

  int value(std::span<const float> point) const {
    int leaf = 0;
    for (int level = 0; level < depth; ++level)
      leaf = 2 * leaf + (point[features[level]] > thresholds[level] ? 1 : 0);
    return leaves[leaf];
  }
};

/// Trees whose values add up.
using Forest = std::vector<Tree>;
double value_of(const Forest& forest, std::span<const float> point);

/// Grows trees on one set of points.
class TreeGrower {
 public:
  /// There is at least one point, and all have the same features.
  explicit TreeGrower(const std::vector<std::vector<float>>& points);

  /// A tree that explains `rate` of what it can of the residuals, by weighted least squares. `seed` picks the
  /// features that it may use.
  Tree grow(std::span<const double> residuals, std::span<const double> weights, double rate,
            uint64_t seed) const;

 private:
  struct Column {
    std::vector<float> thresholds;
    /// For each point, how many of the thresholds it is above.
    std::vector<uint8_t> bins;
  };
  std::vector<Column> columns_;
};

}  // namespace ridgeline
