#pragma once

#include <functional>
#include <string>
#include <vector>

#include "builder/testbed.h"

namespace ridgeline {

/// The relative error, in the 2-norm, that a right kernel for `problem` stays within. `approximate` is for a
/// route that lets kernels trade exactness for speed.
double check_tolerance(const Problem& problem, bool approximate);

/// Checks the outputs of `count` candidates, and returns each one's fault, or "" if it is right.
///
/// The first is spot-checked against the operator's definition, and the others are compared with it whole.
/// Where two disagree, the definition decides at the place where they are furthest apart.
///
/// `run(i)` poisons the testbed's outputs and runs candidate i, and may be called again for the same one. If
/// it returns false, that candidate is passed over.
std::vector<std::string> check_candidates(Testbed& testbed, double tolerance, size_t count,
                                          const std::function<bool(size_t)>& run);

}  // namespace ridgeline
