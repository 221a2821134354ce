#include "compiler/warm.h"

#include "base/device_json.h"
#include "base/error.h"
#include "base/files.h"
#include "base/folders.h"
#include "compiler/call.h"
#include "compiler/engines.h"
#include "flexible/shape_spread.h"

namespace ridgeline::compiler {
namespace {

/// To other commands the cache only saves time, so they go on without it.
std::filesystem::path writable_kernel_folder() {
  std::filesystem::path folder = kernel_folder();
  if (folder.empty()) throw UserError("there is no folder to keep kernels in. Set XDG_CACHE_HOME or HOME");
  std::error_code named_by_the_trial;
  std::filesystem::create_directories(folder, named_by_the_trial);
  const AtomicFile trial(folder / "trial");
  return folder;
}

std::vector<InputShapes> shapes_to_warm(const Engine& engine, size_t count) {
  std::vector<InputShapes> all;
  if (const StoredFlexible* stored = flexible_of(engine))
    all = spread_over(stored->range, stored->model->inputs(), count);
  for (const Plan& plan : engine.plans()) {
    std::erase(all, plan.shapes);
    all.push_back(plan.shapes);
  }
  return all;
}

}  // namespace

nlohmann::json warm(const Path& path, const WarmOptions& options) {
  Call call(options);
  const std::shared_ptr<Engine> engine = open_engine(path, options.device, options.threads);
  if (is_staged(*engine))
    throw UserError(
        "this engine's kernels depend on the values of its inputs. 'ridgeline run' on your samples compiles "
        "them");
  const bool has_cache = engine->gpu() != api::host;
  const nlohmann::json folder =
      has_cache ? nlohmann::json(writable_kernel_folder().string()) : nlohmann::json();
  const std::vector<InputShapes> all =
      has_cache ? shapes_to_warm(*engine, options.count.value_or(256)) : std::vector<InputShapes>();
  const Pacing pacing = call.pacing("went through", "shapes");
  size_t compiled = 0, skipped = 0;
  for (const InputShapes& shapes : all) {
    // Opening any other engine has compiled all of its kernels.
    ++(engine->planner() == nullptr || planner_of(*engine)->compile_ahead(shapes) ? compiled : skipped);
    pacing.progress(compiled + skipped, all.size());
  }
  return {{"device", device_to_json(engine->device().info())},
          {"cache", folder},
          {"shapes", compiled},
          {"skipped", skipped}};
}

}  // namespace ridgeline::compiler
