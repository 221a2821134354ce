#pragma once

#include "tuner/search.h"

namespace ridgeline {

/// Looks for the fastest mix of layers that each measured trial's precision and a wider one make within the
/// tolerances, as far as the space allows. Each step is a whole engine, checked on every sample:
///
/// 1. If the trial loses too much, the calibration and narrowing knobs that lower its loss.
/// 2. If it still does, error budgets under each fallback that could win. The next budget follows from how
///    far the last one missed the tolerance, or fell short of it.
///
/// `trials` come widest first. Those that miss by little keep that order, and the rest follow by their
/// promise.
Step<> mix_precisions(const Expression& space, const Explorer& explorer, std::vector<const Trial*> trials);

}  // namespace ridgeline
