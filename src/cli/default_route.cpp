#include "cli/default_route.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "tuner/study.h"

namespace ridgeline::cli {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> likely_models(const fs::path& engine, const fs::path& data) {
  std::vector<fs::path> paths;
  if (const fs::path study = engine.string() + ".study"; Study::is_study(study)) {
    try {
      for (const Run& run : Study::open(study).runs()) paths.emplace_back(run.model_path);
    } catch (const UserError& error) {
      log::detail(error.what());
    }
  }
  for (const fs::path& folder : {absolute(engine).parent_path(), data}) {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      if (entry.path().extension() == ".onnx") paths.push_back(entry.path());
    }
  }
  return paths;
}

}  // namespace

std::shared_ptr<const OnnxModel> find_model(const Plan& plan, const std::string& given,
                                            const fs::path& engine, const fs::path& data) {
  for (const fs::path& path : given.empty() ? likely_models(engine, data) : std::vector<fs::path>{given}) {
    try {
      auto model = std::make_shared<const OnnxModel>(path);
      if (model->hash().hex() == plan.model) return model;
      throw UserError(
          "'{}' was made from another model than '{}', or from other weights. Give that one, or tune this "
          "one",
          engine.string(), path.string());
    } catch (const UserError& error) {
      if (!given.empty()) throw;
      log::detail(error.what());
    }
  }
  return nullptr;
}

DefaultRoute::DefaultRoute(std::shared_ptr<const OnnxModel> model, const OpenEngine& engine, int threads)
    : model_(std::move(model)),
      engine_(engine),
      runtime_(std::make_shared<Runtime>(engine.shared_device(), threads)) {
  if (!engine.staged()) return;
  StoredFlexible plain = *engine.flexible();
  plain.plans.front().route = {};
  stages_.emplace(std::move(plain), engine.shared_device(), threads);
}

std::vector<Tensor> DefaultRoute::infer(const std::vector<Tensor>& inputs) {
  if (stages_) return stages_->infer(inputs);
  const InputShapes shapes = engine_.shapes_of(inputs);
  if (!context_ || context_->engine().plan().shapes != shapes) {
    context_.reset();
    Builder builder(runtime_, model_->import(shapes), model_->hash(),
                    {.constraints = engine_.plans().front().constraints});
    context_.emplace(builder.load(builder.plan({})));
  }
  return context_->infer(inputs);
}

}  // namespace ridgeline::cli
