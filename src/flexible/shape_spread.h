#pragma once

#include "flexible/shape_range.h"

namespace ridgeline {

/// Up to `count` different shapes that stand for all of `range`: its ends, and seeded ones of every scale.
/// They are the same on every call, and agree on the inputs' symbols.
std::vector<InputShapes> spread_over(const ShapeRange& range, const std::vector<DeclaredPort>& inputs,
                                     size_t count);

}  // namespace ridgeline
