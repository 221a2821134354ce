#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "ridgeline/tensor.h"

// Building and tuning. Each call runs the installation's `ridgeline` command and waits for it, so no trial
// can hurt the calling process. Progress goes to standard error.

namespace ridgeline::api {

/// What `build` and `tune` share. Each member is the flag of that name, and is left out if it is empty.
struct ModelOptions {
  std::string device;
  int threads = 0;
  /// A folder of samples.
  std::filesystem::path data;
  std::map<std::string, Shape> shapes, min_shapes, max_shapes;
  std::string precision;
  bool deterministic = false;
  std::filesystem::path timing_cache, save_plan;
  /// Any others, such as {"--workspace", "256M"}.
  std::vector<std::string> flags;
};

struct BuildOptions : ModelOptions {
  std::string select, route;
  std::filesystem::path plan;
};

struct TuneOptions : ModelOptions {
  std::string metric;
  std::optional<double> budget_seconds;
  std::string search, routes;
  std::filesystem::path study;
  bool resume = false;
};

/// A route that was measured.
struct Trial {
  std::string route;
  double loss = 0;
  double latency_ms = 0;
  /// Over the default route.
  double speedup = 1;
};

/// The record of one tuning run.
class Study {
 public:
  explicit Study(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  /// What `inspect --json` prints.
  const std::string& json() const { return json_; }
  /// Under the tolerance that it was tuned for.
  std::optional<Trial> winner() const;
  /// The routes that win at some tolerance.
  std::vector<Trial> frontier() const;

  /// Writes the engine of the winner for another tolerance, with no new trials. Throws NoEligibleRoute.
  Trial pick(double tolerance, const std::filesystem::path& engine) const;
  void write_report(const std::filesystem::path& html) const;

 private:
  std::filesystem::path path_;
  std::string json_;
};

/// Compiles an ONNX model by one route, and writes `engine`.
void build(const std::filesystem::path& model, const std::filesystem::path& engine,
           const BuildOptions& options = {});

/// Writes the fastest engine that it finds within `tolerance`. Throws NoEligibleRoute.
Study tune(const std::filesystem::path& model, const std::filesystem::path& engine, double tolerance,
           const TuneOptions& options = {});

}  // namespace ridgeline::api
