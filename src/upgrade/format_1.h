#pragma once

#include <nlohmann/json_fwd.hpp>
#include "base/dtype.h"

// Turns what files of format 1 hold into what is written today. No other code knows the older forms. Damaged
// input throws a UserError, or one of the JSON library's exceptions.
//
// Studies hold plans, and so need nothing of their own. Timing caches keep their rows by release.

namespace ridgeline::upgrade {

/// Adds the abilities that its back end had.
void device_from_format_1(nlohmann::json& device);
/// That of its device, and the knobs that make its route lower as it did.
void plan_from_format_1(nlohmann::json& plan);
/// Activations become epilogues, and blocks and a norm's further outputs become composites. `inputs` lists
/// the layer's, with null or -1 for one that is left out.
void op_from_format_1(nlohmann::json& op, const nlohmann::json& inputs, DType result);

}  // namespace ridgeline::upgrade
