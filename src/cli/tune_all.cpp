#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/tune_manifest.h"
#include "cli/tune_progress.h"
#include "tuner/worker_process.h"

namespace ridgeline::cli {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

std::vector<std::string> command_of(const ManifestRun& run) {
  std::vector<std::string> command{fs::canonical("/proc/self/exe"), "tune", "--json"};
  command.insert(command.end(), run.arguments.begin(), run.arguments.end());
  return command;
}

/// What the child prints under --json, or an error document of the same form if it dies.
json document_of(WorkerProcess& child, const std::function<void()>& tick) {
  try {
    std::string text;
    for (std::string line; line != "}"; text += line) line = child.receive(INFINITY, tick);
    return json::parse(text);
  } catch (const TrialFailure& failure) {
    return {{"error", failure.what()}, {"exit_code", Exit::our_fault}};
  }
}

Exit exit_of(const json& document) {
  if (document.contains("error")) return document.at("exit_code");
  return document.at("winner").is_null() ? Exit::no_route : Exit::done;
}

std::vector<std::string> row_of(const json& entry) {
  const json& summary = entry.at("summary");
  if (entry.at("engine").is_null()) {
    const bool tried = !entry.at("exit_code").is_null();
    const std::string why = entry.contains("error") ? entry["error"].get<std::string>()
                            : tried                 ? "no route meets the constraints"
                                                    : "not tuned";
    return {entry.at("name"), "", "", "", why};
  }
  const json& winner = summary.at("winner");
  const json& loss = winner.at("loss");
  return {entry.at("name"), fmt::format("{:.4g} ms", winner.at("latency_ms").get<double>()),
          fmt::format("{:.2f}x", winner.at("speedup").get<double>()),
          loss.is_string() ? loss.get<std::string>() : fmt::format("{:.3g}", loss.get<double>()),
          entry.at("engine")};
}

class TuneAll : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("manifest", manifest_, "MANIFEST.json", "The models, their shapes and the targets").required();
    parser.add("--ray", ray_address_, "ADDRESS", "The Ray cluster, wherever the manifest names none");
    parser.flag("--resume", resume_, "Continue each study instead of starting a new one");
    parser.flag("--dry-run", dry_run_, "Check and list the runs, and tune nothing");
  }

  Exit run(const Output& output) override {
    const std::vector<ManifestRun> runs = read_manifest(manifest_, ray_address_);
    fs::current_path(fs::absolute(manifest_).parent_path());
    for (const ManifestRun& run : runs) check(run);
    if (dry_run_) return list(runs, output);

    const TuneProgress signals(0);
    TuneProgress::catch_interruptions();
    json entries = json::array();
    Exit worst = Exit::done;
    bool cut_short = false;
    for (const ManifestRun& run : runs) {
      json& entry = entries.emplace_back(described(run));
      entry["exit_code"] = entry["engine"] = entry["summary"] = nullptr;
      json document;
      if (!signals.interrupted()) {
        log::note(fmt::format("Tuning {} ({} of {})", run.name, entries.size(), runs.size()));
        document = tune(run, signals);
      }
      if (document.is_null() || (signals.interrupted() && document.contains("error"))) {
        cut_short = true;
        continue;
      }
      const Exit exit = exit_of(document);
      if (exit != Exit::done && (worst == Exit::done || exit < worst)) worst = exit;
      entry["exit_code"] = exit;
      if (exit == Exit::done) entry["engine"] = fs::absolute(run.engine).string();
      if (document.contains("error")) {
        entry["error"] = document["error"];
      } else {
        entry["summary"] = std::move(document);
      }
    }
    print(entries, output);
    if (!cut_short) return worst;
    std::fflush(stdout);
    TuneProgress::die_of_interruption();
  }

 private:
  static json described(const ManifestRun& run) {
    const auto text_or_null = [](const std::string& text) { return text.empty() ? json() : json(text); };
    return {{"name", run.name},
            {"model", run.model},
            {"shape", text_or_null(run.shape)},
            {"target", text_or_null(run.target)},
            {"arguments", run.arguments}};
  }

  /// A slip in the last run should not wait for all the others to be tuned.
  void check(const ManifestRun& run) const {
    std::vector<std::string> command = command_of(run);
    command.emplace_back("--check-only");
    WorkerProcess child(command, [](const std::string&) {});
    if (const json document = document_of(child, [] {}); document.contains("error")) {
      throw UserError("the manifest '{}', in '{}': {}", manifest_, run.name,
                      document["error"].get<std::string>());
    }
  }

  static Exit list(const std::vector<ManifestRun>& runs, const Output& output) {
    json entries = json::array();
    for (const ManifestRun& run : runs) {
      entries.push_back(described(run));
      if (!output.json) Output::line(fmt::format("{}: {}", run.name, fmt::join(run.arguments, " ")));
    }
    if (output.json) Output::document({{"runs", entries}});
    return Exit::done;
  }

  json tune(const ManifestRun& run, const TuneProgress& signals) const {
    fs::create_directories(fs::absolute(run.engine).parent_path());
    std::vector<std::string> command = command_of(run);
    if (resume_) command.emplace_back("--resume");
    if (log::verbose()) command.emplace_back("--verbose");
    WorkerProcess child(command);
    bool told = false;
    return document_of(child, [&] {
      if (signals.interrupted() && !std::exchange(told, true)) child.terminate();
    });
  }

  static void print(const json& entries, const Output& output) {
    if (output.json) return Output::document({{"runs", entries}});
    std::vector<std::vector<std::string>> rows{{"run", "latency", "speed-up", "loss", "engine"}};
    for (const json& entry : entries) rows.push_back(row_of(entry));
    Output::table(rows);
  }

  std::string manifest_;
  std::string ray_address_;
  bool resume_ = false;
  bool dry_run_ = false;
};

const bool registered =
    register_command<TuneAll>("tune-all", "Tune the models, shapes and targets that a manifest lists");

}  // namespace
}  // namespace ridgeline::cli
