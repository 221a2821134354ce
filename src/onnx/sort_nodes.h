#pragma once

#include "onnx/records.h"

namespace ridgeline::importer {

/// Moves each node's writers in front of it, and otherwise keeps the order. ONNX demands that of a file, but
/// some converters append their casts, and other runtimes sort. A cycle is left for `check_order` to name.
void sort_nodes(GraphRecord& graph);

}  // namespace ridgeline::importer
