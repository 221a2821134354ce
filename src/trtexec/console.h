#pragma once

#include <string>
#include <vector>

#include "compiler/build.h"
#include "compiler/profile.h"
#include "compiler/tune.h"

namespace ridgeline::trtexec {

/// Where a job's findings are shown as they come, and how its sweep is followed.
struct Console {
  std::function<void(std::string_view)> line;
  std::function<void(std::vector<std::vector<std::string>>)> table;
  std::function<void(const compiler::Built&)> engine;
  std::function<void(std::vector<compiler::ProfiledLayer>)> profile;
  std::function<api::Observer(double budget_seconds)> observer;
  /// Called as a sweep's search starts, and when it has ended.
  std::function<void()> on_search, after_search;
};

}  // namespace ridgeline::trtexec
