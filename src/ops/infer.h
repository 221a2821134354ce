#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace ridgeline {

/// The types and shapes of `op`'s outputs. An absent optional input is nullopt. A float output has the type
/// of the first input, or for Pointwise of its instruction. Inputs or attributes that do not fit are a
/// UserError, to which the caller adds the node's name.
std::vector<TensorType> infer_outputs(const Op& op, const std::vector<std::optional<TensorType>>& inputs);

}  // namespace ridgeline
