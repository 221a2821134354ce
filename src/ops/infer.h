#pragma once

#include "ops/op.h"

namespace ridgeline {

/// The types and shapes of `op`'s outputs. An absent optional input is nullopt. A float output has the type
/// of the first input, or for Pointwise of its instruction. Inputs or attributes that do not fit are a
/// UserError, to which the caller adds the node's name.
ValueTypes infer_values(const Op& op, const OptionalValueTypes& inputs);
/// The same for fixed sizes.
Types infer_outputs(const Op& op, const OptionalTypes& inputs);

}  // namespace ridgeline
