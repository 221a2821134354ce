#pragma once

#include <string>

#include "compiler/options.h"

namespace ridgeline::compiler {

/// What a worker is told first.
struct WorkerSetup {
  Path model;
  /// Only the members of the table travel.
  ModelOptions options;
  /// That of the whole search.
  double budget_seconds = 0;

  /// One line of JSON.
  std::string line() const;
  static WorkerSetup from_line(const std::string& line);
};

}  // namespace ridgeline::compiler
