#include "cli/study_model.h"

#include "base/error.h"

namespace ridgeline::cli {

std::string study_model_path(const Run& run, const std::string& study, const std::string& given) {
  namespace fs = std::filesystem;
  if (!given.empty()) return given;
  const fs::path stored = run.model_path;
  for (const fs::path& path : {stored, fs::path(study + ".model") / stored.filename(),
                               fs::path(study).replace_filename(stored.filename())}) {
    if (std::error_code error; fs::is_regular_file(path, error)) return path;
  }
  throw UserError("the model of the study '{}' is no longer at '{}'. Give --model with its place", study,
                  run.model_path);
}

std::shared_ptr<const OnnxModel> open_study_model(const Run& run, const std::string& study,
                                                  const std::string& path) {
  auto onnx = std::make_shared<const OnnxModel>(path);
  if (onnx->hash().hex() == run.model) return onnx;
  throw UserError(
      "the study '{}' is for another model than '{}', or for other weights. Give --model with the one that "
      "was tuned, or tune this one",
      study, path);
}

}  // namespace ridgeline::cli
