#pragma once

#include <nlohmann/json.hpp>

#include "compiler/options.h"

namespace ridgeline::compiler {

/// Ranks each layer's tactics, and perhaps times them. Returns what `tactics --json` prints.
nlohmann::json survey_model(const Model& model, const TacticsOptions& options);

}  // namespace ridgeline::compiler
