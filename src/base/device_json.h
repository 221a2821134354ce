#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/device_info.h"

namespace ridgeline {

nlohmann::json device_to_json(const DeviceInfo& device);
/// Throws std::exception if `json` is no device.
DeviceInfo device_from_json(const nlohmann::json& json);

}  // namespace ridgeline
