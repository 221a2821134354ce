#pragma once

#include "flexible/shape_range.h"
#include "runtime/engine_file.h"

namespace ridgeline {

/// What the file of an engine holds whose model has no one graph for its range. It keeps the model itself,
/// from which each plan is lowered.
struct StoredFlexible {
  std::shared_ptr<const OnnxModel> model;
  ShapeRange range;
  /// At least one, each for other shapes.
  std::vector<Plan> plans;
  /// Whether the model depends on its inputs' values. Its one plan then has no layers.
  bool staged = false;
};

/// Writes the same bytes for the same contents. The caller commits `file`.
void write_engine(AtomicFile& file, const StoredFlexible& engine);

/// From sections that are `is_flexible`.
StoredFlexible read_flexible(const Sections& sections);

}  // namespace ridgeline
