#pragma once

#include "onnx/records.h"

namespace ridgeline::importer {

/// Runs the converters over `model`, whose inputs have `shapes`, and keeps what its outputs need.
Graph translate(const ModelRecord& model, const std::vector<Shape>& shapes);

/// The same, but it hands `runner` a stage wherever a converter needs a tensor's values, and one at the end.
void trace(const ModelRecord& model, const std::vector<Shape>& shapes, const StageRunner& runner);

}  // namespace ridgeline::importer
