#pragma once

#include "onnx/records.h"

namespace ridgeline::importer {

/// For each dimension of an input. One whose least is its most is fixed.
using InputBounds = std::vector<Symbol>;

/// As OnnxModel's `import` and `trace`.
Graph translate(const ModelRecord& model, const std::vector<InputBounds>& inputs);
void trace(const ModelRecord& model, const std::vector<InputBounds>& inputs, const StageRunner& runner);

}  // namespace ridgeline::importer
