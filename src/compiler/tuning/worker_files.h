#pragma once

#include <optional>

#include "base/files.h"
#include "compiler/model_inputs.h"

namespace ridgeline::compiler {

/// A model and its samples as files, which is how workers take them. What is in memory goes to a temporary
/// folder.
///
/// `pick` needs the model too. So one that has no lasting file is copied, at the end, beside whichever study
/// was written: the one that was asked for, or the failed one.
class WorkerFiles {
 public:
  WorkerFiles(const Model& model, const ModelOptions& options, const Path& study);
  WorkerFiles(const WorkerFiles&) = delete;
  WorkerFiles& operator=(const WorkerFiles&) = delete;
  ~WorkerFiles();

  const Path& model() const { return model_; }
  /// "" if there are no samples.
  const Path& data() const { return data_; }
  /// It is read when it is first asked for.
  const std::shared_ptr<const OnnxModel>& onnx();

 private:
  struct Watched {
    Path study, folder;
    std::filesystem::file_time_type written;
  };

  Path temporary(std::string_view name);
  void keep_model(const Path& folder) const;

  std::optional<Scratch> scratch_;
  Path model_, data_;
  std::shared_ptr<const OnnxModel> onnx_;
  std::vector<Watched> watched_;
};

}  // namespace ridgeline::compiler
