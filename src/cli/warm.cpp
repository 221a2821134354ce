#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/device_json.h"
#include "base/error.h"
#include "base/folders.h"
#include "cli/open_engine.h"
#include "flexible/shape_spread.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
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

class Warm : public Command {
 public:
  void declare(Parser& parser) override {
    flags_.declare(parser);
    parser.add("--count", count_, "N", "How many shapes of a flexible engine's range (default: 256)")
        .within(0, 100'000);
  }

  Exit run(const Output& output) override {
    OpenEngine engine(flags_);
    if (engine.staged()) {
      throw UserError(
          "this engine's kernels depend on the values of its inputs. 'ridgeline run' on your samples "
          "compiles them");
    }
    const bool has_cache = engine.device().kind == DeviceKind::cuda;
    const std::string folder = has_cache ? writable_kernel_folder().string() : "";
    if (has_cache) compile(engine);

    if (output.json) {
      Output::document({{"device", device_to_json(engine.device())},
                        {"cache", has_cache ? nlohmann::json(folder) : nlohmann::json()},
                        {"shapes", compiled_},
                        {"skipped", skipped_}});
    } else if (!has_cache) {
      Output::line(fmt::format("Nothing to do: {} keeps no kernels on disk", device_text(engine.device())));
    } else {
      Output::line(
          fmt::format("The kernels of {} shape{} are in {}", compiled_, compiled_ == 1 ? "" : "s", folder));
      if (skipped_ > 0) Output::line(fmt::format("The model refuses {} more, as --verbose shows", skipped_));
    }
    return Exit::done;
  }

 private:
  void compile(OpenEngine& engine) {
    const StoredFlexible* stored = engine.flexible();
    std::vector<InputShapes> all;
    if (stored != nullptr) all = spread_over(stored->range, engine.inputs(), count_);
    for (const Plan& plan : engine.plans()) {
      std::erase(all, plan.shapes);
      all.push_back(plan.shapes);
    }
    const Pacing pacing = logged_progress("Went through", "shapes");
    for (const InputShapes& shapes : all) {
      ++(engine.compile_ahead(shapes) ? compiled_ : skipped_);
      pacing.progress(compiled_ + skipped_, all.size());
    }
  }

  EngineFlags flags_;
  int count_ = 256;
  int compiled_ = 0, skipped_ = 0;
};

const bool registered = register_command<Warm>("warm", "Compile an engine's GPU kernels ahead of its use");

}  // namespace
}  // namespace ridgeline::cli
