#pragma once

#include <nlohmann/json_fwd.hpp>

#include "trtexec/console.h"
#include "trtexec/recipe.h"
#include "trtexec/tuning_cache.h"

namespace ridgeline::trtexec {

/// --tuneBuildRoutes, by way of `tune`. What it finds is shown, and added to `report`.
class Sweep {
 public:
  Sweep(const Flags& flags, const Accuracy& accuracy, const Console& console, nlohmann::json& report);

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
  const Console& console_;
  nlohmann::json& report_;
  Search search_;
  double timeout_seconds_;
  Expression expression_;
  Recipe recipe_;
  std::optional<TuningCache> cache_;
};

}  // namespace ridgeline::trtexec
