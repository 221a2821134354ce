#pragma once

#include <string>
#include <string_view>

#include "knobs/route.h"

namespace ridgeline {

/// Reads "-knob=value -knob@GLOB=value". A mistake is a UserError that points at it.
Route parse_route(std::string_view text);

/// The settings that differ from the default, as `parse_route` reads them. The default route is "".
std::string route_text(const Route& route);

}  // namespace ridgeline
