#pragma once

#include <nlohmann/json.hpp>

#include "compiler/options.h"

namespace ridgeline::compiler {

/// Measures a device for the heuristic. `database` is "" for the one that other jobs find by themselves.
/// Returns what `profile-device --json` prints.
nlohmann::json make_database(const Path& database, const ProfileOptions& options);

}  // namespace ridgeline::compiler
