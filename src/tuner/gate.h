#pragma once

#include <limits>
#include <vector>

#include "measure/tolerance.h"
#include "tuner/trial.h"

namespace ridgeline {

enum class Bound : uint8_t { tolerance, memory, latency };
std::span<const std::string_view> names_of(Bound);

/// A bound that a trial breaks.
struct Miss {
  Bound bound;
  double value = 0;
  double limit = 0;
  /// Which of the tolerances, if the bound is one.
  size_t place = 0;

  /// How many times its limit the value is.
  double factor() const { return value / limit; }
};

/// What a route must meet to compete. Speed has no part in it but through `max_latency_ms`.
struct Gate {
  std::vector<Tolerance> tolerances;
  double max_latency_ms = std::numeric_limits<double>::infinity();
  double max_memory_bytes = std::numeric_limits<double>::infinity();

  /// The bounds that a measured trial breaks if it takes `latency_ms`, the worst first.
  std::vector<Miss> misses(const Trial& trial, double latency_ms) const {
    return misses(trial.losses, trial.memory_bytes, latency_ms);
  }
  /// `losses` has one for each tolerance.
  std::vector<Miss> misses(const std::vector<double>& losses, int64_t memory_bytes, double latency_ms) const;

  bool operator==(const Gate&) const = default;
};

/// Whether `a` is nearer than `b` to being met.
bool nearer(const Miss& a, const Miss& b);

}  // namespace ridgeline
