#pragma once

#include "onnx/import.h"

namespace ridgeline {

/// The least and the most that each dimension of each input may be.
struct ShapeRange {
  InputShapes least, most;

  /// Bounds that are not given come from the model and its symbols. An open size is at least 1, unless
  /// `least` says otherwise.
  static ShapeRange of(const OnnxModel& model, InputShapes least, const InputShapes& most);

  /// A UserError that names the input and the dimension, if `shapes` do not lie within it.
  void check(const InputShapes& shapes) const;
  /// `all_shapes`, checked. An input of `given` is blamed before one that only shares its symbol.
  InputShapes admit(const OnnxModel& model, const InputShapes& given) const;
  /// A UserError if the model has no graph for `most`, as when its table of positions is shorter.
  void check_largest(const OnnxModel& model) const;
};

/// `model.bind(given)`, by name.
InputShapes all_shapes(const OnnxModel& model, const InputShapes& given);
/// As --shape takes them.
std::string shapes_text(const InputShapes& shapes);

}  // namespace ridgeline
