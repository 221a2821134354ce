#pragma once

#include "tactics/device.h"

namespace ridgeline::testing {

/// Registers with GoogleTest, for each row of the operator case table, a test that runs every tactic which
/// `open()`'s device offers for it and compares the outputs with the reference. Call it before main, as
/// `const bool registered = register_kernel_cases("cpu", open_cpu);`. If `open` gives null, they skip.
/// `open` is called once, at once, and the device is never deleted. A test is named for its row, followed by
/// its precision unless that is FP32, as in `cpu.conv_3x3_bf16`.
bool register_kernel_cases(const char* suite, Device* (*open)());

/// The problems of those rows that a device with `info` can meet, but for the open ones.
std::vector<Problem> kernel_case_problems(const DeviceInfo& info);

}  // namespace ridgeline::testing
