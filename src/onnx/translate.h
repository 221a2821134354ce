#pragma once

#include "onnx/records.h"

namespace ridgeline::importer {

/// Runs the converters over `model`, whose inputs have `shapes`, and keeps what its outputs need.
Graph translate(const ModelRecord& model, const std::vector<Shape>& shapes);

}  // namespace ridgeline::importer
