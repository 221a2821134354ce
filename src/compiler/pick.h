#pragma once

#include "compiler/tuning/stored_study.h"

namespace ridgeline::compiler {

/// Builds a study's winner under other constraints, with no new trials. If none is eligible it writes
/// nothing.
Tuning pick(const Path& study, const Path& engine, const PickOptions& options);

}  // namespace ridgeline::compiler
