#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace ridgeline {

/// The low corner and then the high one, all finite.
using BoxCorners = std::array<double, 4>;

/// Intersection over union. Two boxes with no extent at one place on an axis agree along it.
double overlap_of(const BoxCorners& a, const BoxCorners& b);

/// Pairs each box of `a` with at most one of `b`, and gives their places. The pair that is worth most is
/// taken first, and one that is worth nothing never is. A pair's worth is its overlap times its `likeness`,
/// which is from 0 to 1. Both lists are sorted by their first coordinate. Lists that are nearly equal take
/// nearly linear time.
std::vector<std::array<size_t, 2>> match_greedily(std::span<const BoxCorners> a,
                                                  std::span<const BoxCorners> b,
                                                  const std::function<double(size_t, size_t)>& likeness);

}  // namespace ridgeline
