#include "ridgeline/compile.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <reproc++/run.hpp>

#include "base/folders.h"
#include "base/shape.h"

namespace ridgeline::api {
namespace {

using nlohmann::json;
namespace fs = std::filesystem;

/// One call of the `ridgeline` command.
class Command {
 public:
  Command(const std::string& name, const fs::path& subject)
      : words_{library_folder() / "../bin/ridgeline", name, fs::absolute(subject), "--json"} {}

  Command& flag(std::string_view name, const std::string& value) {
    if (!value.empty()) words_.push_back(fmt::format("--{}={}", name, value));
    return *this;
  }
  Command& number(std::string_view name, std::optional<double> value) {
    return value ? flag(name, fmt::to_string(*value)) : *this;
  }
  Command& toggle(const std::string& name, bool on) {
    if (on) words_.push_back("--" + name);
    return *this;
  }

  Command& with(const ModelOptions& options) {
    for (const auto& [name, shapes] : {std::pair{"shape", &options.shapes},
                                       {"min-shape", &options.min_shapes},
                                       {"max-shape", &options.max_shapes}}) {
      for (const auto& [input, shape] : *shapes) flag(name, input + ':' + shape_text(shape));
    }
    if (options.threads != 0) number("threads", options.threads);
    words_.insert(words_.end(), options.flags.begin(), options.flags.end());
    return flag("device", options.device)
        .flag("data", options.data)
        .flag("precision", options.precision)
        .toggle("deterministic", options.deterministic)
        .flag("timing-cache", options.timing_cache)
        .flag("save-plan", options.save_plan);
  }

  json run() const {
    std::string printed;
    reproc::options options;
    const std::map<std::string, std::string> variables{{"RIDGELINE_CALLER", std::to_string(::getpid())}};
    options.env.extra = variables;
    const std::error_code failure =
        reproc::run(words_, options, reproc::sink::string(printed), reproc::sink::null).second;
    // If the caller ignores SIGCHLD there is no status to wait for, so the document alone tells how it ended.
    if (failure && failure != std::errc::no_child_process)
      throw Error(fmt::format("cannot run '{}': {}", words_[0], failure.message()));
    json document = json::parse(printed, nullptr, /*allow_exceptions=*/false);
    if (!document.is_object()) throw Error(fmt::format("'ridgeline {}' ended with no result", words_[1]));
    const int status = document.value("exit_code", 0);
    if (status == 3)
      throw NoEligibleRoute(fmt::format("no route meets the constraints. The nearest miss is {}",
                                        document["nearest_miss"].dump()));
    if (status == 2) throw InputError(document.value("error", ""));
    if (status != 0) throw Error(document.value("error", ""));
    return document;
  }

 private:
  std::vector<std::string> words_;
};

Trial trial_of(const json& trial) {
  const json& loss = trial.at("loss");
  return {trial.at("route"), loss.is_number() ? loss.get<double>() : HUGE_VAL, trial.at("latency_ms"),
          trial.at("speedup")};
}

}  // namespace

Study::Study(fs::path path) : path_(std::move(path)) {
  const nlohmann::json document = Command("inspect", path_).run();
  if (document.value("kind", "") != "study")
    throw InputError(fmt::format("'{}' is not a study", path_.string()));
  json_ = document.dump();
}

std::optional<Trial> Study::winner() const {
  const nlohmann::json trial = nlohmann::json::parse(json_).at("winner");
  return trial.is_null() ? std::nullopt : std::optional(trial_of(trial));
}

std::vector<Trial> Study::frontier() const {
  const nlohmann::json document = nlohmann::json::parse(json_);
  std::vector<Trial> trials;
  for (const nlohmann::json& trial : document.at("frontier")) trials.push_back(trial_of(trial));
  return trials;
}

Trial Study::pick(double tolerance, const fs::path& engine) const {
  return trial_of(
      Command("pick", path_).number("tolerance", tolerance).flag("output", engine).run().at("winner"));
}

void Study::write_report(const fs::path& html) const { Command("report", path_).flag("output", html).run(); }

void build(const fs::path& model, const fs::path& engine, const BuildOptions& options) {
  Command("build", model)
      .with(options)
      .flag("output", engine)
      .flag("select", options.select)
      .flag("route", options.route)
      .flag("plan", options.plan)
      .run();
}

Study tune(const fs::path& model, const fs::path& engine, double tolerance, const TuneOptions& options) {
  const json summary = Command("tune", model)
                           .with(options)
                           .flag("output", engine)
                           .number("tolerance", tolerance)
                           .flag("metric", options.metric)
                           .number("budget", options.budget_seconds)
                           .flag("search", options.search)
                           .flag("routes", options.routes)
                           .flag("study", options.study)
                           .toggle("resume", options.resume)
                           .run();
  return Study(summary.at("study").get<std::string>());
}

}  // namespace ridgeline::api
