#pragma once

#include "compiler/options.h"

namespace ridgeline::compiler {

/// Writes a study's report, and returns whether any layers were timed. A study holds no layer's time, so the
/// plans are loaded and timed here if the model and the device are to be had. If not, the report and a
/// warning say so. After `seconds`, no plan is timed but the default route's and the winner's.
bool write_report(const Path& study, const Path& file, const ReportOptions& options);

}  // namespace ridgeline::compiler
