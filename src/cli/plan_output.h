#pragma once

#include <vector>

#include "cli/command.h"
#include "compiler/engine_writer.h"
#include "compiler/profile.h"

namespace ridgeline::cli {

/// Prints the device, route, evidence and what was kept wide, and all that of a flexible engine.
void print_summary(const Plan& plan, const std::optional<compiler::Flexibility>& flexible = {});

/// What `bench --profile` shows.
void print_profile(std::vector<ProfiledLayer> rows);

}  // namespace ridgeline::cli
