#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "ops/op.h"

namespace ridgeline {

/// {"op": name, attribute: value, ...}, without the attributes that have their default.
nlohmann::json op_to_json(const Op& op);
/// {attribute: value, ...} for all of them.
nlohmann::json all_attributes(Op op);
/// Throws std::exception if `json` is no operator of this release.
Op op_from_json(const nlohmann::json& json);
/// The JSON on one line.
std::string op_text(const Op& op);

}  // namespace ridgeline
