#pragma once

#include <string_view>

namespace ridgeline {

std::string_view version();

}  // namespace ridgeline
