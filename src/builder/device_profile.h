#pragma once

#include "builder/pacing.h"
#include "heuristic/database.h"
#include "runtime/runtime.h"

namespace ridgeline {

/// Checks and times the likely tactics of specimens' layers until the deadline, and adds their profiles to
/// `database`. It passes over the problems that this has already, so a second call goes on from the first.
/// What was measured stays in `database` if it throws.
void profile_device(Runtime& runtime, ProfileDatabase& database, uint64_t first_seed, const Pacing& pacing);

}  // namespace ridgeline
