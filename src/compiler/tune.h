#pragma once

#include <functional>

#include "compiler/tuning/stored_study.h"

namespace ridgeline::compiler {

/// For a client that steers the search more closely than an Observer can. Any may be empty.
struct TuneHooks {
  /// The options are checked, and the device is open. From now on there may be work to save.
  std::function<void()> on_start;
  /// Called once each trial is in the study. If it returns false the search ends, and its best so far counts
  /// as the result that was asked for.
  std::function<bool(const Standings&)> on_trial;
};

/// Searches for the fastest route within the constraints, and writes the study and the winner's engine.
///
/// When it is asked to stop, it returns its best so far. It throws Stopped instead if it has none, or if that
/// would replace the result of an earlier search.
Tuning tune(const Model& model, const Path& engine, const TuneOptions& options, const TuneHooks& hooks = {});

/// Checks all that can be checked of such a call without a device.
void check_tuning(const Model& model, const TuneOptions& options);

/// The routes that it would start with. It builds nothing.
std::vector<Route> routes_to_try(const Model& model, const TuneOptions& options);

}  // namespace ridgeline::compiler
