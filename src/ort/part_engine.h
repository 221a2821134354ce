#pragma once

#include "base/files.h"
#include "ort/partition.h"
#include "ort/settings.h"

namespace ridgeline::ort {

/// A part's model and engine, in a temporary folder.
class PartEngine {
 public:
  /// Makes a plain build, and throws if the part is better left to ONNX Runtime.
  PartEngine(const Part& part, Ort::ConstGraph graph, const Settings& settings, const Ort::Logger& logger);

  /// Builds or tunes again if the session's options ask for more, and gives the engine's file. What fails now
  /// is the fault of those options.
  std::filesystem::path finish() const;

  /// Whether a call may show that the engine's inputs have other shapes than were guessed.
  bool is_unsure() const { return is_unsure_; }
  /// Builds for the ranks of such a call's inputs, and gives the engine's file.
  std::filesystem::path rebuild(const std::vector<rl_tensor>& inputs) const;

 private:
  void build_plainly(const Shapes& declared) const;
  std::string without_file(const std::string& message) const;
  /// The job's JSON.
  std::string run(const JobSettings& settings) const;

  const Ort::Logger& logger_;
  JobSettings plain_, asked_;
  bool drops_options_, is_unsure_;
  /// The inputs whose shapes are guesses, by their places.
  std::map<size_t, std::string> guessed_;
  Scratch folder_;
  std::string model_ = folder_ / "part.onnx", engine_ = folder_ / "part.engine";
};

}  // namespace ridgeline::ort
