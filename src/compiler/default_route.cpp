#include "compiler/default_route.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "builder/builder.h"
#include "compiler/imported.h"
#include "tuner/study.h"

namespace ridgeline::compiler {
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
          "'{}' was made from another model than '{}', or from other weights. Give that one, or refit it to "
          "this one",
          engine.string(), path.string());
    } catch (const UserError& error) {
      if (!given.empty()) throw;
      log::detail(error.what());
    }
  }
  return nullptr;
}

std::shared_ptr<Engine> default_route_of(const Engine& engine,
                                         const std::shared_ptr<const OnnxModel>& model) {
  return engine_by_route(engine, model, {}, engine.runtime());
}

std::shared_ptr<Engine> engine_by_route(const Engine& engine, const std::shared_ptr<const OnnxModel>& model,
                                        const Route& route, const std::shared_ptr<Runtime>& runtime) {
  const Plan& first = engine.plans().front();
  Plan plan{first.release, first.model, first.shapes, runtime->device().info(), first.constraints, route};
  if (!is_staged(engine)) {
    Builder builder(runtime,
                    imported_for(*model, engine.planner() == nullptr ? engine.plans().back() : first),
                    model->hash(), {.constraints = first.constraints});
    plan = builder.plan(route);
    if (engine.planner() == nullptr) return builder.engine(plan);
  }
  StoredFlexible plain = *flexible_of(engine);
  plain.model = model;
  plain.plans = {plan};
  return std::make_shared<Engine>(std::make_unique<ModelPlanner>(std::move(plain), runtime));
}

}  // namespace ridgeline::compiler
