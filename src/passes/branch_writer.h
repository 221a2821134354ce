#pragma once

#include "passes/gemm_readers.h"

namespace ridgeline::passes {

/// The FusedGemm that does the work of `gemms` and their `readers`. It has the GEMMs' `columns`, in that
/// order, among which each reader's are a run.
Node write_branches(const Merger& nodes, const std::vector<Merger::Id>& gemms, const SumsViews& views,
                    const std::vector<GemmReader>& readers, const Shape& columns);

}  // namespace ridgeline::passes
