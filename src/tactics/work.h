#pragma once

#include "tactics/problem.h"

namespace ridgeline {

/// The operator's own rule, and the bytes that the problem moves.
Work work_of(const Problem& problem);
inline Family family_of(const Problem& problem) { return work_of(problem).family; }

}  // namespace ridgeline
