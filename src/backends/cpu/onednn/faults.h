#pragma once

#include <string_view>

#include "backends/cpu/onednn/form.h"
#include "tactics/problem.h"

namespace ridgeline::cpu {

/// Whether oneDNN's `implementation` has been seen to crash or give wrong values on problems like this one,
/// though it accepts them. `avx512` says whether the processor has that.
bool may_fault(const Problem& problem, Form form, std::string_view implementation, bool avx512);

}  // namespace ridgeline::cpu
