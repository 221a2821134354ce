#pragma once

#include <nlohmann/json.hpp>

#include "compiler/engine_writer.h"
#include "compiler/options.h"
#include "compiler/tuning/stored_study.h"
#include "flexible/flexible_file.h"

namespace ridgeline::compiler {

struct Inspection {
  /// What `inspect --json` prints. Its "kind" is "model", "plan", "engine" or "study".
  nlohmann::json document;
  /// Of a plan or an engine.
  std::optional<Plan> plan;
  std::optional<Flexibility> flexible;
  std::optional<StoredStudy> study;
};

/// A file is known by its first bytes, never by its name. Bytes in memory are a model's.
Inspection inspect(const Model& subject);

}  // namespace ridgeline::compiler
