#include "compiler/tuning/stored_study.h"

#include "base/error.h"

namespace ridgeline::compiler {

StoredStudy::StoredStudy(const Path& file) : path(file), study(Study::open(file)) {
  if (const std::vector<Run> runs = study.runs(); !runs.empty()) run = runs.back();
  trials = study.trials_under(run.conditions);
  other_trials = study.trials().size() - trials.size();
}

void StoredStudy::require_measured() const {
  if (Standings(run, trials).default_trial() == nullptr)
    throw UserError("the study '{}' holds no measured trial. Continue it with 'ridgeline tune --resume'",
                    path);
}

std::string StoredStudy::model_path(const std::string& given) const {
  if (!given.empty()) return given;
  const Path stored = run.model_path;
  for (const Path& place :
       {stored, Path(path + ".model") / stored.filename(), Path(path).replace_filename(stored.filename())}) {
    if (std::error_code error; std::filesystem::is_regular_file(place, error)) return place;
  }
  throw UserError("the model of the study '{}' is no longer at '{}'. Give --model with its place", path,
                  run.model_path);
}

std::shared_ptr<const OnnxModel> StoredStudy::open_model(const std::string& file) const {
  auto onnx = std::make_shared<const OnnxModel>(file);
  if (onnx->hash().hex() == run.model) return onnx;
  throw UserError(
      "the study '{}' is for another model than '{}', or for other weights. Give --model with the one that "
      "was tuned, or tune this one",
      path, file);
}

}  // namespace ridgeline::compiler
