#pragma once

#include "support/case_table.h"

namespace ridgeline::testing {

/// How `actual` is further from `expected` than any right kernel for `row` could be, or "" if it is not.
std::string describe_mismatch(const KernelCase& row, const Tensor& actual, const Tensor& expected);

}  // namespace ridgeline::testing
