#pragma once

#include <nlohmann/json.hpp>

#include "compiler/options.h"

namespace ridgeline::compiler {

/// The devices and libraries that were found, and what to do about the rest. It opens every GPU.
nlohmann::json doctor();
/// The same of the one device that the options name.
nlohmann::json describe_device(const InspectOptions& options);

}  // namespace ridgeline::compiler
