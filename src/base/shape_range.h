#pragma once

#include <map>

#include "base/size_limits.h"

namespace ridgeline {

using InputShapes = std::map<std::string, Shape>;

/// The least and the most that each dimension of each input may be.
struct ShapeRange {
  /// The most of a dimension that only the model and the memory bound.
  static constexpr int64_t unbounded = most_elements;

  InputShapes least, most;

  bool is_fixed() const { return least == most; }
  bool contains(const std::string& name, const Shape& shape) const;
  /// A UserError that names the input and the dimension, if the shapes do not lie within it.
  void check(const std::string& name, const Shape& shape) const;
  void check(const InputShapes& shapes) const;

  bool operator==(const ShapeRange&) const = default;
};

/// As --shape takes them. A size without a bound is "*".
std::string shapes_text(const InputShapes& shapes);

}  // namespace ridgeline
