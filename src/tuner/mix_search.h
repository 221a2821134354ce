#pragma once

#include "tuner/search.h"

namespace ridgeline {

/// Looks for the fastest mix of layers that a measured trial's precision and a wider one make within the
/// tolerances, as far as the space allows. Each step is a whole engine, checked on every sample:
///
/// 1. If the trial loses too much, the calibration and narrowing knobs that lower its loss.
/// 2. If it still does, error budgets under each fallback. The next budget follows from how far the last one
///    missed the tolerance, or fell short of it.
void mix_precisions(const Expression& space, Explorer& explorer, const Trial& trial);

}  // namespace ridgeline
