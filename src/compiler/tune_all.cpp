#include "compiler/tune_all.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "compiler/tune.h"
#include "compiler/tuning/study_json.h"
#include "runtime/public/spelling.h"

namespace ridgeline::compiler {
namespace {

using nlohmann::json;

json described(const ManifestRun& run) {
  return {{"name", run.name},
          {"model", run.model},
          {"shape", text_or_null(run.shape)},
          {"target", text_or_null(run.target)},
          {"arguments", run.arguments}};
}

Exit tune_into(json& entry, const ManifestRun& run, const TuneOptions& options) {
  try {
    const Path engine = std::filesystem::absolute(run.engine);
    std::filesystem::create_directories(engine.parent_path());
    const Tuning tuning = tune(run.model_file, run.engine, options);
    entry["summary"] = tuning_json(tuning);
    if (tuning.run.winner == 0) return Exit::no_route;
    entry["engine"] = engine.string();
    return Exit::done;
  } catch (const Stopped&) {
    throw;
  } catch (const std::exception&) {
    const auto [code, message] = current_failure();
    log::note("error: " + message);
    entry["error"] = respelled(message, Spelling::keyword);
    return code;
  }
}

}  // namespace

json check_runs(const std::vector<ManifestRun>& runs, const std::string& manifest) {
  json entries = json::array();
  for (const ManifestRun& run : runs) {
    TuneOptions options = run.options;
    // Its warnings come when it is tuned.
    options.observer.log = [](api::LogLevel /*level*/, std::string_view /*line*/) {};
    try {
      check_tuning(run.model_file, options);
    } catch (const std::exception&) {
      throw UserError("the manifest '{}', in '{}': {}", manifest, run.name,
                      respelled(current_failure().message, Spelling::keyword));
    }
    entries.push_back(described(run));
  }
  return entries;
}

Campaign tune_all(const std::vector<ManifestRun>& runs, bool resume, const Observer& observer) {
  Campaign campaign;
  for (const ManifestRun& run : runs) {
    json& entry = campaign.runs.emplace_back(described(run));
    entry["exit_code"] = entry["engine"] = entry["summary"] = nullptr;
    campaign.cut_short = observer.stop.stop_requested();
    if (campaign.cut_short) continue;
    log::note(fmt::format("Tuning {} ({} of {})", run.name, campaign.runs.size(), runs.size()));
    TuneOptions options = run.options;
    options.resume = resume;
    options.observer = observer;
    try {
      const Exit exit = tune_into(entry, run, options);
      entry["exit_code"] = exit;
      if (exit != Exit::done && (campaign.exit == Exit::done || exit < campaign.exit)) campaign.exit = exit;
    } catch (const Stopped& stop) {
      log::note(stop.what());
      campaign.cut_short = true;
    }
  }
  return campaign;
}

}  // namespace ridgeline::compiler
