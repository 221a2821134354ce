#pragma once

#include "compiler/options.h"
#include "ir/graph.h"

namespace ridgeline::compiler {

/// The timing cache of a job that measures: --timing-cache, or else the user's own. Empty if there is none.
Path timing_cache_of(const ModelOptions& options);

/// Equal for models that have the same operators in the same order, whatever their sizes, weights and names.
/// What wins for one is likely to do well for the others.
std::string family_of(const Graph& graph);

}  // namespace ridgeline::compiler
