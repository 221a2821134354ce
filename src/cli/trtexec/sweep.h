#pragma once

#include <nlohmann/json_fwd.hpp>

#include "cli/trtexec/recipe.h"
#include "cli/trtexec/tuning_cache.h"

namespace ridgeline::cli::trtexec {

/// --tuneBuildRoutes, by way of `tune`. What it finds is printed, or under --json added to `report`.
class Sweep {
 public:
  Sweep(const Flags& flags, const Accuracy& accuracy, const Output& output, nlohmann::json& report);

  const api::DeviceOptions& device() const { return recipe_.device; }

  /// --dryRun
  void list() const;
  /// Writes the best iteration's engine, unless `engine` is "". False if none is within the threshold.
  bool run(const std::string& engine, bool resume, const Scratch& scratch);

 private:
  TuneOptions tune_options();
  /// Runs `tune` until it ends or the time is up, and returns where it left the study.
  std::string tune(const std::string& engine, const TuneOptions& options);
  void report(const Standings& standings, std::optional<size_t> best) const;

  const Flags& flags_;
  const Accuracy& accuracy_;
  const Output& output_;
  nlohmann::json& report_;
  Search search_;
  double timeout_seconds_;
  Expression expression_;
  Recipe recipe_;
  std::optional<TuningCache> cache_;
};

}  // namespace ridgeline::cli::trtexec
