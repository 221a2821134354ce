#pragma once

#include "data/sample_files.h"

// Many samples in one file: along the batch axis, where the model fixes its size, or along an extra first
// axis.

namespace ridgeline {

/// How many samples `found` holds, or nothing if it is no stack. Inputs that disagree, or that could
/// be read either way, are a UserError.
std::optional<int64_t> stacked_count(const FoundTensors& found, const std::vector<DeclaredPort>& inputs);

/// Reads sample `index` of a stack of `count`. A tensor that has one sample's shape serves them all.
FoundTensors unstacked(FoundTensors& stack, const std::vector<DeclaredPort>& inputs,
                       const std::vector<DeclaredPort>& outputs, int64_t index, int64_t count);

}  // namespace ridgeline
