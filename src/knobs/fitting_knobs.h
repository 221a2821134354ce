#pragma once

#include "knobs/route.h"

namespace ridgeline {

namespace knobs {
#define RIDGELINE_KNOB(name, ...) extern const Knob name;
#include "knobs/fitting.def"
#undef RIDGELINE_KNOB
}  // namespace knobs

/// Reads a value of `-error_budget`: nothing for "off". One that is no number from 0 to inf is a UserError.
std::optional<double> parse_error_budget(std::string_view value);

/// Whether the route asks for `precision` anywhere.
bool asks_for(const Route& route, Precision precision);

/// Whether the knob acts only on layers that a route lowers to INT8.
bool needs_int8(const Knob& knob);

}  // namespace ridgeline
