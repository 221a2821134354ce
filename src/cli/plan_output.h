#pragma once

#include <vector>

#include "cli/command.h"
#include "compiler/profile.h"
#include "flexible/flexible_file.h"

namespace ridgeline::cli {

/// Prints the device, route, evidence and what was kept wide, and all that of a flexible engine.
void print_summary(const Plan& plan, const std::optional<StoredFlexible>& flexible = {});

/// What `bench --profile` shows.
void print_profile(std::vector<ProfiledLayer> rows);

}  // namespace ridgeline::cli
