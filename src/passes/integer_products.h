#pragma once

#include "passes/match.h"

namespace ridgeline::passes {

/// A dynamically quantised model casts the sums of MatMulInteger and ConvInteger to FP32 at once. If `cast`
/// does so, this gives the product in FP32, which has fast kernels. Otherwise it gives `no_value`.
ValueId product_in_floats(Rewriter& graph, const Call& cast);

}  // namespace ridgeline::passes
