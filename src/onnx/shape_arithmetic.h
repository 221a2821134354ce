#pragma once

#include "onnx/open_sizes.h"

namespace ridgeline::importer {

/// Of a tensor whose elements are followed as sizes. It holds any shape, or a list of pads.
inline constexpr int64_t most_known_sizes = 128;

/// What `op` gives, if that follows from constants and from the elements that `sizes` knows. Exporters
/// compute shapes with ordinary operators, and these then run on the host as expressions, and not as kernels.
std::optional<KnownElements> known_result(const Graph& graph, const OpenSizes& sizes, const Op& op,
                                          const std::vector<ValueId>& inputs, const ValueType& output);

}  // namespace ridgeline::importer
