#pragma once

#include <random>

#include "tuner/search.h"

namespace ridgeline {

/// A guess at the fastest route, from a model of all the trials so far: each value of each of `axes`
/// multiplies the time by a factor of its own. The factors are drawn from what the trials leave open, so a
/// value whose gain was lost in noise, or that was tried only in bad company, gets another chance. The other
/// settings are the incumbent's.
Route guess_route(const Expression& space, std::span<const Axis* const> axes, const Explorer& explorer,
                  std::mt19937_64& random);

}  // namespace ridgeline
