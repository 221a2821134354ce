#pragma once

#include <memory>
#include <string>

#include "onnx/import.h"
#include "tuner/run.h"

namespace ridgeline::cli {

/// `given` unless that is "". Else where the run's model lay, or beside the study; if at neither, a
/// UserError.
std::string study_model_path(const Run& run, const std::string& study, const std::string& given);

/// A UserError unless the model at `path` is the run's.
std::shared_ptr<const OnnxModel> open_study_model(const Run& run, const std::string& study,
                                                  const std::string& path);

}  // namespace ridgeline::cli
