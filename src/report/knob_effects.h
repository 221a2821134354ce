#pragma once

#include <optional>

#include "tuner/ledger.h"

namespace ridgeline {

/// What one change of one knob did, by the pairs of trials that differ in nothing else.
struct KnobEffect {
  const Knob* knob;
  std::string glob;
  /// `from` is the default if that was tried beside it. A knob with a glob has "" for not being set.
  std::string from, to;
  /// The ids of the trials before and after. There are none if `to` came only with other changes.
  std::vector<std::pair<int64_t, int64_t>> pairs;
  /// The time after over the time before, of the median pair. Nothing if the plan never changed.
  std::optional<Comparison> time;
  /// That pair's place in `pairs`.
  size_t median = 0;
};

/// Covers every value that a measured trial has.
std::vector<KnobEffect> knob_effects(const Run& run, const std::deque<Trial>& trials);

}  // namespace ridgeline
