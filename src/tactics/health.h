#pragma once

#include "tactics/device.h"

namespace ridgeline {

/// After some faults a GPU context fails every call.
bool still_works(Device& device);

}  // namespace ridgeline
