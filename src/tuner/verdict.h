#pragma once

#include <vector>

#include "tuner/ledger.h"

// The one rule by which `tune` and `pick` choose: the winner is the first eligible trial of the ranking. As
// the ranking depends on no gate but the run's own, a tighter gate can only move the winner down it.

namespace ridgeline {

/// The measured trials that compete and have a plan of their own, the fastest first. Two things correct for
/// noise: one that does not beat the default route beyond noise comes after it, and one that the run admitted
/// but left out of the finals comes after the best that was in them (without finals, after the incumbent).
std::vector<const Trial*> ranking(const Ledger& ledger);

/// Sets the winner and the precision baseline that `gate` gives, or 0. `ledger` refers to `run`.
void crown(Run& run, const Ledger& ledger, const Gate& gate);

/// The metric of a tolerance that names none: the run's if it used only one, else `rel-l2`.
Metric usual_metric(const Run& run);

/// The run's bounds on latency and memory, and `limit` on every output under the usual metric.
Gate uniform_gate(const Run& run, double limit);

/// The ids of the trials that win under some `uniform_gate`, from the fastest to the most exact. It is empty
/// if the study lacks the losses.
std::vector<int64_t> frontier(const Run& run, const std::deque<Trial>& trials);
/// The same under the metric of `open`, which is a `uniform_gate` with no limit.
std::vector<int64_t> frontier(const Run& run, const std::deque<Trial>& trials, const Gate& open);

}  // namespace ridgeline
