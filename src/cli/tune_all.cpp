#include <fmt/ranges.h>

#include "cli/command.h"
#include "cli/signals.h"
#include "compiler/tune_all.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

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

void print_runs(const json& document) {
  for (const json& run : document["runs"])
    Output::line(fmt::format("{}: {}", run["name"].get<std::string>(),
                             fmt::join(run["arguments"].get<std::vector<std::string>>(), " ")));
}

void print_results(const json& document) {
  std::vector<std::vector<std::string>> rows{{"run", "latency", "speed-up", "loss", "engine"}};
  for (const json& entry : document["runs"]) rows.push_back(row_of(entry));
  Output::table(rows);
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
    std::filesystem::current_path(std::filesystem::absolute(manifest_).parent_path());
    const json checked = check_runs(runs, manifest_);
    if (dry_run_) {
      output.show({{"runs", checked}}, print_runs);
      return Exit::done;
    }
    catch_interruptions();
    const Campaign campaign = tune_all(runs, resume_, {.stop = interruption()});
    output.show({{"runs", campaign.runs}}, print_results);
    if (campaign.cut_short) die_of_interruption();
    return campaign.exit;
  }

 private:
  std::string manifest_, ray_address_;
  bool resume_ = false, dry_run_ = false;
};

const bool has_tune_all =
    register_command<TuneAll>("tune-all", "Tune the models, shapes and targets that a manifest lists");

}  // namespace
}  // namespace ridgeline::cli
