#pragma once

#include <filesystem>

#include "base/files.h"
#include "ir/graph.h"
#include "runtime/container.h"
#include "runtime/plan.h"

namespace ridgeline {

/// One plan of an engine file, with its graph. Reading one needs no device.
struct StoredEngine {
  /// Lowered. Its constants keep the file open, and are read from it when they are loaded.
  Graph graph;
  Plan plan;
  /// The range guard's wide path, if the plan has bounds.
  std::optional<Graph> wide;
};

/// Writes the same bytes for the same graphs and plans, which share their equal constants. The last plan
/// serves all the shapes that the others do. The caller commits `file`.
void write_engine(AtomicFile& file, const std::vector<StoredEngine>& plans);

/// A file that is no engine, is damaged or has a newer format is a UserError.
std::vector<StoredEngine> read_engines(const Sections& sections);
/// The first of that file's.
StoredEngine read_engine(const std::filesystem::path& path);
/// "plan", "plan/1" and so on.
std::string numbered_section(std::string_view stem, size_t index);
/// Whether the engine keeps its model instead of a lowered graph.
inline bool is_flexible(const Sections& sections) { return sections.contains("model"); }

/// The kind of device that it was built for. It reads none of the weights.
DeviceKind device_kind_of(const std::filesystem::path& path);
/// Whether the file starts as an engine does.
bool is_engine_file(const std::filesystem::path& path);

}  // namespace ridgeline
