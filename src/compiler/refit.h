#pragma once

#include <nlohmann/json.hpp>

#include "compiler/engine_writer.h"
#include "compiler/options.h"

namespace ridgeline::compiler {

struct Refitted {
  /// "" if it was not written.
  std::string engine;
  /// With their new evidence. If one misses, it is the last.
  std::vector<Plan> plans;
  std::optional<Flexibility> flexible;
  /// How it misses its tolerance, or "".
  std::string miss;

  nlohmann::json json() const;
};

/// Writes `output`: `model` under the decisions of `engine`, whose architecture it has. Scales are fitted
/// again, and nothing is written unless the tolerance still holds.
Refitted refit(const Path& engine, const Model& model, const Path& output, const RefitOptions& options);

}  // namespace ridgeline::compiler
