#pragma once

#include "onnx/import.h"

namespace ridgeline::importer {

/// A concrete shape for each of `inputs`: the one in `given`, else the declared one with its symbols set to
/// the sizes that `given` implies.
std::vector<Shape> bind_shapes(const std::vector<DeclaredPort>& inputs, const InputShapes& given);

/// The same, with -1 for a size that stays open. An input of no declared rank has an entry only if it is
/// given one.
InputShapes settled_shapes(const std::vector<DeclaredPort>& inputs, const InputShapes& given);

}  // namespace ridgeline::importer
