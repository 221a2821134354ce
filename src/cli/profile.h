#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "runtime/context.h"

// What `bench --profile` shows: each layer's time on the contexts' current inputs, beside its work and floor.

namespace ridgeline::cli {

nlohmann::json profile_json(std::span<Context* const> contexts);
void print_profile(std::span<Context* const> contexts);

}  // namespace ridgeline::cli
