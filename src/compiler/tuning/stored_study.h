#pragma once

#include <deque>
#include <memory>

#include "compiler/options.h"
#include "onnx/import.h"
#include "tuner/standings.h"
#include "tuner/study.h"

namespace ridgeline::compiler {

/// A study's file, as of its last run.
struct StoredStudy {
  explicit StoredStudy(const Path& file);

  /// A UserError unless the default route has been measured.
  void require_measured() const;
  /// `given` unless that is "". Else where the model lay, or beside the study; if at neither, a UserError.
  std::string model_path(const std::string& given) const;
  /// A UserError unless the model in `file` is the study's.
  std::shared_ptr<const OnnxModel> open_model(const std::string& file) const;

  std::string path;
  Study study;
  Run run;
  /// Those that can be compared with the run's own, and how many others there are.
  std::deque<Trial> trials;
  size_t other_trials = 0;
};

/// What `tune` and `pick` found, and the files that they wrote. Those that they did not write are "".
struct Tuning {
  Run run;
  std::deque<Trial> trials;
  /// That of `pick`.
  std::optional<Gate> gate;
  std::string study, engine, plan, report;

  Standings standings() const { return {run, trials, gate}; }
};

}  // namespace ridgeline::compiler
