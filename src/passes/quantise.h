#pragma once

#include "passes/guarding.h"
#include "passes/target.h"
#include "passes/wide_report.h"

namespace ridgeline::passes {

/// Turns convolutions and matmuls into their quantised form (see choose_quantised.h for which).
///
/// Where all that read an 8-bit layer's result take it in one encoding, the layer writes that, and it stays
/// in 8 bits through views and max pools. Any other float that an 8-bit layer reads is quantised by a
/// Pointwise, which fusion may absorb.
void quantise(Graph& graph, const Target& target, const std::vector<InputScale>& scales, WideReport& report,
              Guarding& guarding);

}  // namespace ridgeline::passes
