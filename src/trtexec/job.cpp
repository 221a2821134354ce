#include "trtexec/job.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/version.h"
#include "compiler/build.h"
#include "compiler/describe.h"
#include "knobs/expression.h"
#include "ops/plugins.h"
#include "trtexec/exports.h"
#include "trtexec/inference.h"
#include "trtexec/sweep.h"
#include "trtexec/tensorrt_only.h"

namespace ridgeline::trtexec {
namespace {

using nlohmann::json;

/// One command line, from the model or engine to the report.
class Job {
 public:
  Job(const Flags& flags, const Console& console, bool resume)
      : flags_(flags), console_(console), resume_(resume), accuracy_(flags), timing_(flags) {}

  json run() {
    const bool sweeps = !flags_.among({"--tuneBuildRoutes", "--tuneBuildRouteFile"}).empty();
    if (!sweeps) check_single_run();
    const bool passed = sweeps ? sweep() : flags_.has("--loadEngine") ? load() : build();
    report_["passed"] = passed;
    report_["engine"] = passed && !saved_.empty() && !flags_.has("--dryRun") ? json(saved_) : json();
    console_.line(verdict(passed));
    return report_;
  }

 private:
  void check_single_run() const {
    const auto idle = flags_.among(
        {"--dryRun", "--tuningSearch", "--tuningCacheFile", "--tuningTimeOut", "--saveAllEngines"});
    if (!idle.empty()) throw UserError("{} needs --tuneBuildRoutes or --tuneBuildRouteFile", idle[0]);
    if (flags_.among({"--onnx", "--loadEngine"}).empty())
      throw UserError("give --onnx=MODEL.onnx or --loadEngine=FILE. See 'ridgeline trtexec --help'");
    if (accuracy_.threshold && !flags_.has("--loadRefOutputs"))
      throw UserError("--accuracyThreshold needs --loadRefOutputs: the outputs to compare with");
  }

  bool skips_inference() const { return !flags_.among({"--skipInference", "--buildOnly"}).empty(); }

  void finish(Inference& inference) const {
    inference.list_layers();
    if (!skips_inference()) inference.time(timing_);
  }

  bool load() {
    if (!saved_.empty()) throw UserError("--loadEngine builds nothing for --saveEngine to write. Give one");
    const auto idle = flags_.among({"--onnx", "--minShapes", "--maxShapes", "--fp16", "--bf16", "--int8",
                                    "--fp8", "--best", "--noTF32", "--memPoolSize", "--workspace",
                                    "--timingCacheFile", "--builderOptimizationLevel", "--setBuildRoute"});
    if (!idle.empty())
      log::warning(fmt::format("--loadEngine builds nothing, so it ignores {}", fmt::join(idle, ", ")));
    refuse_tensorrt_engine(flags_.text("--loadEngine"));
    Inference inference(flags_, flags_.text("--loadEngine"), device_from(flags_), console_, report_);
    const bool passed = inference.check(accuracy_);
    finish(inference);
    return passed;
  }

  bool build() {
    Recipe recipe(flags_, parse_expression(flags_.text("--setBuildRoute"), Alternatives::refused));
    std::optional<Scratch> scratch(std::in_place);
    // An engine that has yet to pass its check must not replace the user's file.
    const bool checked = flags_.has("--loadRefOutputs");
    const std::string engine = saved_.empty() || checked ? *scratch / "engine" : saved_;
    BuildOptions options{recipe.options(false)};
    options.route = expression_text(recipe.space);
    const Built built = compiler::build(flags_.text("--onnx"), engine, options);
    (report_["build"] = built.json()).erase("engine");
    console_.line("=== Engine ===");
    console_.engine(built);
    std::optional<Inference> inference;
    if (checked || !skips_inference() || asks_for_layers(flags_))
      inference.emplace(flags_, engine, recipe.device, console_, report_);
    const bool passed = !checked || inference->check(accuracy_);
    if (!saved_.empty()) {
      if (checked && passed) write_file(saved_, read_file(engine));
      console_.line(passed ? "Engine: " + saved_ : "No engine was written.");
    }
    // Timing may go on until a signal ends it.
    scratch.reset();
    if (inference) finish(*inference);
    return passed;
  }

  bool sweep() {
    if (flags_.has("--loadEngine")) throw UserError("a sweep builds from --onnx, and takes no --loadEngine");
    Sweep sweep(flags_, accuracy_, console_, report_);
    if (flags_.has("--dryRun")) {
      sweep.list();
      return true;
    }
    const Scratch scratch;
    const bool timed = TimingFlags::asked_for(flags_) && !skips_inference();
    const bool opened = timed || asks_for_layers(flags_);
    const std::string engine = saved_.empty() && opened ? scratch / "engine" : saved_;
    if (!sweep.run(engine, resume_, scratch)) return false;
    if (!opened) return true;
    Inference inference(flags_, engine, sweep.device(), console_, report_);
    inference.list_layers();
    if (timed) inference.time(timing_);
    return true;
  }

  const Flags& flags_;
  const Console& console_;
  bool resume_;
  Accuracy accuracy_;
  TimingFlags timing_;
  std::string saved_ = flags_.text("--saveEngine");
  json report_ = json::object();
};

/// Takes the flags and the working folder of the sweep that --tuningCacheFile records.
Flags recall_sweep(const Flags& flags) {
  for (const auto& [name, value] : flags.arguments()) {
    if (name == "--continue" || name == "--tuningCacheFile") continue;
    throw UserError("--continue takes only --tuningCacheFile, which holds the other flags. Leave out {}",
                    name);
  }
  if (!flags.has("--tuningCacheFile")) throw UserError("--continue needs the sweep's --tuningCacheFile");
  const std::string path = std::filesystem::absolute(flags.text("--tuningCacheFile"));
  StoredSweep sweep = read_sweep(path);
  std::filesystem::current_path(sweep.directory);
  sweep.arguments.push_back("--tuningCacheFile=" + path);
  Flags recalled(sweep.arguments);
  recalled.check();
  return recalled;
}

}  // namespace

std::string verdict(bool passed) {
  return fmt::format("&&&& {} Ridgeline.trtexec [Ridgeline {}]", passed ? "PASSED" : "FAILED", version());
}

json run_job(const Flags& given, const Console& console) {
  given.check();
  const bool resume = given.has("--continue");
  const Flags flags = resume ? recall_sweep(given) : given;
  try {
    for (const auto& [name, value] : flags.arguments()) {
      if (name == "--plugin") load_plugin(value);
    }
    return Job(flags, console, resume).run();
  } catch (const UserError& error) {
    throw UserError("{}", reworded(error.what()));
  }
}

}  // namespace ridgeline::trtexec
