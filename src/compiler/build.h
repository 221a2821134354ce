#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "compiler/engine_writer.h"
#include "compiler/options.h"
#include "flexible/flexible_file.h"

namespace ridgeline::compiler {

struct Built {
  std::string engine;
  int64_t file_bytes = 0;
  /// The first, with what the samples gave. In the file, a stored plan keeps its own evidence, so that its
  /// engine keeps its bytes.
  Plan plan;
  std::optional<Flexibility> flexible;
  /// Why the engine runs in stages, if it does.
  std::string obstacle = {};

  nlohmann::json json() const;
};

/// Compiles a model by one route, or by stored plans, and writes `engine`.
Built build(const Model& model, const Path& engine, const BuildOptions& options);

}  // namespace ridgeline::compiler
