#pragma once

#include <chrono>

#include "compiler/call.h"
#include "measure/judge.h"
#include "report/report.h"

namespace ridgeline::compiler {

/// Runs the judge's samples on `context`, and keeps the worst under `gate` and the labels that changed. Past
/// `deadline` it runs no more than the first few.
SampleSheet sample_sheet(Judge& judge, Context& context, const Gate& gate, Closeness closeness,
                         std::chrono::steady_clock::time_point deadline, const Call& call);

}  // namespace ridgeline::compiler
