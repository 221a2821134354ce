#pragma once

#include <nlohmann/json.hpp>

#include "trtexec/console.h"
#include "trtexec/flags.h"

namespace ridgeline::trtexec {

/// Builds, checks, sweeps and times as trtexec would. Returns what `trtexec --json` prints.
nlohmann::json run_job(const Flags& given, const Console& console);

/// The last line, which scripts look for.
std::string verdict(bool passed);

}  // namespace ridgeline::trtexec
