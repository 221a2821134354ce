#pragma once

#include <string>

#include "compiler/profile.h"

namespace ridgeline::compiler {

/// One run as a timeline in the Trace Event format, which Perfetto opens: a slice for each layer, end to end
/// as they were timed, on a track for each stream. `latency_ms` is that of a run that is not profiled.
std::string trace_text(const std::vector<ProfiledLayer>& layers, const std::string& engine,
                       const DeviceInfo& device, double latency_ms);

}  // namespace ridgeline::compiler
