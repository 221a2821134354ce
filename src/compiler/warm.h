#pragma once

#include <nlohmann/json.hpp>

#include "compiler/options.h"

namespace ridgeline::compiler {

/// Compiles an engine's GPU kernels into the cache on disk. Returns what `warm --json` prints.
nlohmann::json warm(const Path& engine, const WarmOptions& options);

}  // namespace ridgeline::compiler
