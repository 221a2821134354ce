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

bool asks_for_8_bits(const Route& route);

/// Whether it asks anywhere for weights to be rounded by what the samples show.
bool asks_for_feedback(const Route& route);

/// Whether the knob steers the scales of the layers that a route lowers to 8 bits.
bool steers_scales(const Knob& knob);
/// Whether the knob steers the form of a matmul whose weights are packed.
bool steers_packing(const Knob& knob);
/// Whether the knob steers who writes the levels that 8-bit layers read.
bool steers_levels(const Knob& knob);

}  // namespace ridgeline
