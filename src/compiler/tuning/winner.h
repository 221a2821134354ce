#pragma once

#include "compiler/tuning/words.h"
#include "runtime/plan.h"
#include "tuner/study.h"

// What `tune` and `pick` both do with a winner, so that they write the same bytes.

namespace ridgeline::compiler {

/// The winner's plan, with what was measured of it as evidence. `origin` names the study.
Plan winning_plan(const Standings& standings, const Study& study, std::string_view origin);

/// What `l0` let pass in that run.
Closeness closeness_of(const Run& run);

}  // namespace ridgeline::compiler
