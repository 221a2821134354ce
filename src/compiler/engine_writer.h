#pragma once

#include "builder/builder.h"
#include "compiler/output_files.h"
#include "flexible/flexible_file.h"

namespace ridgeline::compiler {

/// What an engine takes, where that is more than one set of shapes or its work depends on values.
struct Flexibility {
  ShapeRange range;
  std::vector<Plan> plans;
  /// Whether it keeps its model and plans as calls come, and whether it does so a stage at a time.
  bool keeps_model = false, staged = false;

  static Flexibility of(const StoredFlexible& engine) {
    return {engine.range, engine.plans, true, engine.staged};
  }
  /// Nothing for an engine that is fixed.
  static std::optional<Flexibility> of(const std::vector<StoredEngine>& plans);
};

/// Where `build`, `tune` and `pick` write. Both files are whole before either appears.
struct EngineWriter {
  std::string engine;
  /// "" for none. It gets the first plan.
  std::string plan;

  std::vector<OutputFile> files() const { return {{FileKind::engine, engine}, {FileKind::plan, plan}}; }

  /// Writes an engine that serves all of `range` with these plans and their lowered graphs. Those that were
  /// made for one set of shapes serve just that, and lend their routes to plans for the rest, which `runtime`
  /// makes. If it is null or the model has no graph for the range, the engine keeps the model.
  std::optional<Flexibility> write(const std::shared_ptr<const OnnxModel>& onnx, const ShapeRange& range,
                                   std::vector<StoredEngine> all,
                                   const std::shared_ptr<Runtime>& runtime) const;
  Flexibility write(const StoredFlexible& flexible) const;
};

}  // namespace ridgeline::compiler
