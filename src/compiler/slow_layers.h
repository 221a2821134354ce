#pragma once

#include "builder/builder.h"
#include "data/samples.h"

namespace ridgeline::compiler {

/// Whether the tactic's provider offers its kernel only for want of a better one.
bool is_last_resort(const Device& device, const Problem& problem, const Tactic& tactic);

/// Tells the user of each layer that takes a tenth of the plan's time, and either runs on a last resort or
/// takes over five times its floor. It runs the first sample a few times. An engine that would take long to
/// run is judged by its floors instead.
void name_slow_layers(Builder& builder, const Plan& plan, const Samples& samples);

}  // namespace ridgeline::compiler
