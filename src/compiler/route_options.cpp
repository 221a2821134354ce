#include "compiler/route_options.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "builder/fitter.h"
#include "knobs/builder_knobs.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"

namespace ridgeline::compiler {
namespace {

Route with_shorthand(const Route& route, const Knob& knob, const std::string& value) {
  if (value.empty()) return route;
  if (const std::string_view set = route.get(knob); set != knob.default_value && set != value) {
    throw UserError("--{0} {1} contradicts -{0}={2} in --route. Give one of them", knob.name, value, set);
  }
  return route.with(knob, value);
}

}  // namespace

Route RouteOptions::route() const {
  if (!precision.empty()) parse_precision(precision);
  return with_shorthand(with_shorthand(parse_route(text), knobs::precision, precision), knobs::select,
                        select);
}

Route RouteOptions::route(const DeviceInfo& device) const {
  const Route given = route();
  const bool narrows = device.kind == DeviceKind::cuda && !precision.empty() &&
                       is_8_bit(parse_precision(precision)) && text.find("-fallback=") == std::string::npos;
  return narrows ? given.with(knobs::fallback, "fp16") : given;
}

void warn_if_idle(const Knob& knob, DeviceKind device) {
  if (!knob.acts_on(device))
    log::warning(fmt::format("knob '{}' does nothing on {}", knob.name, name_of(device)));
}

void require_samples_for(const Route& route, const DeviceInfo& device, bool has_samples) {
  check_precisions(route, device);
  if (has_samples || !needs_samples(route)) return;
  throw UserError("{} needs real samples to be fitted to. Give --data DIR",
                  asks_for(route, Precision::int8)  ? "int8"
                  : asks_for(route, Precision::fp8) ? "fp8"
                  : asks_for_feedback(route)        ? "-weight_rounding=gptq"
                                                    : "-error_budget");
}

}  // namespace ridgeline::compiler
