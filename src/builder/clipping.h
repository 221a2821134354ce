#pragma once

#include <string_view>

#include "builder/distribution.h"

namespace ridgeline {

/// The values that 256 levels span. It holds 0.
struct LevelRange {
  double low = 0;
  double high = 0;

  double step() const { return (high - low) / 255; }
};

/// The range for a finite distribution, by `method` and `percentile` as the knobs of those names have them.
LevelRange clipped_range(const Distribution& distribution, std::string_view method, double percentile);

}  // namespace ridgeline
