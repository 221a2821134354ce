#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Gives every value its layout, so that each layer gets what its LayoutRule asks for with few copies.
///
/// Reshape, Transpose, Slice and Expand become views. A node that can write any order writes the one that
/// its readers need, through those views (see layout_wishes.h), and otherwise follows its input. Only where
/// a reader still cannot take a value is a copy inserted, and other readers then share it.
void assign_layouts(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
