#pragma once

#include <span>

#include "base/quantiles.h"

namespace ridgeline {

/// In a round, an engine repeats for at least this long.
constexpr double turn_ms = 2;
/// An engine faster than this runs once more before each turn, to refill the caches that its rival emptied.
constexpr double rewarm_below_ms = 25;

/// About how long one turn takes.
double turn_seconds(double latency_ms);

/// One engine's time over another's.
struct Comparison {
  double ratio = 1;
  /// The share by which the ratio may be off.
  double noise = 0;

  bool faster() const { return ratio * (1 + noise) < 1; }
  bool slower() const { return ratio > 1 + noise; }
};

/// Compares times round by round, so that what slows both engines cancels, and by medians, so that a round in
/// which one was interrupted counts for little.
Comparison compare_rounds(std::span<const double> times, std::span<const double> rival_times);

}  // namespace ridgeline
