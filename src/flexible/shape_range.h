#pragma once

#include "onnx/import.h"

namespace ridgeline {

/// What the user has said of a model's shapes. Each entry also settles the sizes that share its symbols.
struct GivenShapes {
  InputShapes least, most;
  /// They fix the sizes that those two leave without a bound.
  InputShapes fixed;
  /// They give the ranks of the inputs that declare none.
  InputShapes examples;
};

/// An open size that is given no bounds may be anything from 0 up.
ShapeRange range_of(const OnnxModel& model, const GivenShapes& given);
/// `all_shapes`, checked. An input of `given` is blamed before one that only shares its symbol.
InputShapes admitted(const ShapeRange& range, const OnnxModel& model, const InputShapes& given);
/// A UserError if the model has no graph for `most`, as when its table of positions is shorter. Shapes with a
/// size that has no bound pass.
void check_largest(const OnnxModel& model, const InputShapes& most);

/// `model.bind(given)`, by name.
InputShapes all_shapes(const OnnxModel& model, const InputShapes& given);

}  // namespace ridgeline
