#pragma once

#include <filesystem>

#include "base/files.h"
#include "ir/graph.h"
#include "runtime/container.h"
#include "runtime/plan.h"

namespace ridgeline {

/// What an engine file holds. Reading one needs no device.
struct StoredEngine {
  /// Lowered. Its constants keep the file open, and are read from it when they are loaded.
  Graph graph;
  Plan plan;
};

/// Writes the same bytes for the same graph and plan. The caller commits `file`.
void write_engine(AtomicFile& file, const Graph& lowered, const Plan& plan);

/// A file that is no engine, is damaged or has a newer format is a UserError.
StoredEngine read_engine(const std::filesystem::path& path);
/// From the sections of that file.
StoredEngine read_engine(const Sections& sections);
/// Whether the engine keeps its model instead of a lowered graph.
inline bool is_flexible(const Sections& sections) { return sections.contains("model"); }

/// Whether the file starts as an engine does.
bool is_engine_file(const std::filesystem::path& path);

}  // namespace ridgeline
