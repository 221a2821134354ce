#pragma once

#include <nlohmann/json.hpp>

#include "ir/findings.h"

// The parts of a plan that say how each layer's weights are rounded, and which form an error budget gave it.

namespace ridgeline {

nlohmann::json moments_to_json(const std::vector<InputMoments>& all);
nlohmann::json forms_to_json(const std::vector<LayerSetting>& forms);

/// Values that do not fit are a UserError.
std::vector<InputMoments> moments_from_json(const nlohmann::json& list);
std::vector<LayerSetting> forms_from_json(const nlohmann::json& list);

}  // namespace ridgeline
