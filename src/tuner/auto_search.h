#pragma once

#include "tuner/search.h"

namespace ridgeline {

/// A greedy search that spends its time where gains are likeliest: on the precision, then on measuring
/// tactics, then on one knob at a time while that pays, and last on measuring every tactic.
Step<> auto_search(const Expression& space, const Explorer& explorer, uint64_t seed,
                   std::vector<std::string> earlier_winners);

}  // namespace ridgeline
