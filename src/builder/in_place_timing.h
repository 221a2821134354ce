#pragma once

#include "builder/selector.h"

namespace ridgeline {

/// Decides the selection's close races by their times within whole runs, where weights come from memory and
/// inputs from the layer before. One engine tries a rival in every race at once. `plan` is that of `lowered`,
/// but for its tactics. A model whose work depends on values is left as it is.
void settle_in_place(Selection& selection, const std::shared_ptr<Runtime>& runtime, TimingCache& cache,
                     const Graph& imported, const Graph& lowered, const Plan& plan, const Pacing& pacing);

}  // namespace ridgeline
