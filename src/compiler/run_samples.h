#pragma once

#include <nlohmann/json.hpp>

#include "compiler/options.h"

namespace ridgeline::compiler {

/// Runs an engine on samples, and writes its outputs to a folder. Returns what `run --json` prints.
nlohmann::json run_samples(const Path& engine, const RunOptions& options);

}  // namespace ridgeline::compiler
