#pragma once

#include <limits>

#include "accuracy/bound.h"
#include "cli/options.h"
#include "tuner/gate.h"
#include "tuner/search.h"

namespace ridgeline::cli {

/// The value of --max-memory, in bytes: a size, or "inf".
double parse_max_memory(const std::string& text);

/// The arguments of `tune`, and what follows from them. Every mistake is a UserError.
struct TuneFlags {
  ModelFlags model;
  RangeFlags range;
  std::string engine;
  std::string save_plan;
  std::string study;
  bool resume = false;
  std::string report;

  std::vector<std::string> tolerances;
  std::string metric = "rel-l2";
  /// The socket of a `custom` metric, and any text that tells one such metric from another.
  int metric_descriptor = -1;
  std::string metric_id;
  Closeness closeness;
  double margin = default_margin;
  double max_latency_ms = std::numeric_limits<double>::infinity();
  std::string max_memory;

  double budget_seconds = 120;
  std::optional<double> trial_timeout_seconds;
  std::string search_name = "auto";
  int seed = 0;
  std::optional<std::string> routes;
  std::string routes_file;
  std::vector<std::string> precisions;
  bool dry_run = false;
  /// Only check the arguments, the model and the samples, as `tune-all` does before its first run.
  bool check_only = false;

  std::string ray_address;
  int ray_workers = 0;
  std::string ray_resource;

  void declare(Parser& parser);

  std::string study_path() const { return study.empty() ? engine + ".study" : study; }
  Search search() const;
  /// Those that --device lists, which are of one kind. Without it, one that is "".
  std::vector<std::string> devices() const;
  Gate gate(const OnnxModel& onnx) const;
  /// Nothing without --routes or --routes-file.
  std::optional<Expression> expression() const;
  /// The routes that may be tried. `device` may be null if there is an expression.
  Expression space(const std::optional<Expression>& expression, const DeviceInfo* device) const;
};

}  // namespace ridgeline::cli
