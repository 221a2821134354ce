#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Turns softmax(q @ k^T) @ v, with its scales and masks, into one Attention, whose kernels never store the
/// scores.
///
/// It takes scales on q, on k and on the scores; masks that are added or selected; reshapes of the batch
/// dimensions and float casts on the way; and the guard that replaces the NaNs of a row that is all masked.
/// All masks become one that is added.
void recognise_attention(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
