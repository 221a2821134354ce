#pragma once

#include <string>

#include "base/device_info.h"
#include "knobs/route.h"

namespace ridgeline::compiler {

/// --route and its shorthands, for the jobs that compile one route.
struct RouteOptions {
  std::string text, precision, select;

  /// A shorthand that contradicts --route is a UserError.
  Route route() const;
  /// On a GPU, `--precision int8` or `fp8` also means FP16 for the other layers, unless --route has a
  /// fallback.
  Route route(const DeviceInfo& device) const;
};

/// Warns of a knob that the user sets although it does nothing on `device`.
void warn_if_idle(const Knob& knob, DeviceKind device);

/// Throws a UserError if the device lacks a precision of the route, or the route needs samples and there are
/// none.
void require_samples_for(const Route& route, const DeviceInfo& device, bool has_samples);

}  // namespace ridgeline::compiler
