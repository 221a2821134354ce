#pragma once

#include "compiler/output_files.h"
#include "flexible/flexible_file.h"

namespace ridgeline::compiler {

/// Where `build`, `tune` and `pick` write. Both files are whole before either appears.
struct EngineWriter {
  std::string engine;
  /// "" for none. It gets the first plan.
  std::string plan;

  std::vector<OutputFile> files() const { return {{FileKind::engine, engine}, {FileKind::plan, plan}}; }
  void write(const Graph& graph, const Plan& made) const;
  void write(const StoredFlexible& flexible) const;
  /// A flexible engine if there is a range.
  void write(std::shared_ptr<const OnnxModel> onnx, const std::optional<ShapeRange>& range,
             const Graph& graph, const Plan& made) const;
};

}  // namespace ridgeline::compiler
