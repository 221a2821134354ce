#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/options.h"

namespace ridgeline::api {

/// The record of one tuning run.
class Study {
 public:
  explicit Study(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  /// What `inspect --json` prints.
  const std::string& json() const { return json_; }
  /// Under the tolerance that it was tuned for.
  std::optional<Trial> winner() const { return winner_; }
  /// The routes that win at some tolerance.
  std::vector<Trial> frontier() const { return frontier_; }

  /// Writes the engine of the winner for another tolerance, with no new trials. Throws NoEligibleRoute.
  Trial pick(double tolerance, const std::filesystem::path& engine, const PickOptions& options = {}) const;
  /// With `data`, a folder of samples, it shows the worst of them.
  void write_report(const std::filesystem::path& html, const std::filesystem::path& data = {}) const;

 private:
  std::filesystem::path path_;
  std::string json_;
  std::optional<Trial> winner_;
  std::vector<Trial> frontier_;
};

/// Compiles an ONNX model by one route, in this process, and writes `engine`.
void build(const Model& model, const std::filesystem::path& engine, const BuildOptions& options = {});

/// Writes the fastest engine that it finds within `tolerance`. Throws NoEligibleRoute. The trials run in the
/// installation's `ridgeline-worker`, so none can hurt the calling process.
Study tune(const Model& model, const std::filesystem::path& engine, double tolerance,
           const TuneOptions& options = {});

struct Verification {
  bool passed = false;
  /// What `verify --json` prints.
  std::string json;
};

/// Checks that an engine still meets its tolerance and latency here.
Verification verify(const std::filesystem::path& engine, const VerifyOptions& options);

/// Writes `output`: `model`, which has the architecture of `engine` and new weights, under that engine's
/// decisions. Throws NoEligibleRoute, and writes nothing, if it misses the tolerance.
void refit(const std::filesystem::path& engine, const Model& model, const std::filesystem::path& output,
           const RefitOptions& options = {});

struct LayerErrors {
  /// The first layer whose own error stands out, or "".
  std::string first_layer;
  /// What `compare --json` prints.
  std::string json;
};

/// Finds, by ONNX tensor, where the engine's results leave the model's.
LayerErrors compare(const std::filesystem::path& engine, const Model& model, const CompareOptions& options);

}  // namespace ridgeline::api
