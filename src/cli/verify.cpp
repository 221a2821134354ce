#include <fmt/ranges.h>

#include <cmath>
#include <set>

#include "cli/command.h"
#include "compiler/verify.h"
#include "flexible/shape_range.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string verdict_word(bool passed, double limit) {
  if (std::isinf(limit)) return "no limit";
  return passed ? "ok" : "FAILED";
}

void print_losses(const Audit& audit) {
  const size_t computed = audit.computed_references;
  Output::line(fmt::format("Loss on {} sample{}, against {}:", audit.samples, audit.samples == 1 ? "" : "s",
                           computed == 0 ? "their own outputs"
                           : computed == audit.samples
                               ? "the model's default route as it runs here"
                               : "their own outputs or else the model's default route"));
  const bool several_plans = std::ranges::any_of(
      audit.losses, [&](const Audit::Loss& loss) { return loss.plan != audit.losses[0].plan; });
  Table rows{
      {"", "output", "metric", "now", "tolerance", "recorded", "worst sample", several_plans ? "plan" : ""}};
  for (const Audit::Loss& loss : audit.losses) {
    rows.push_back({verdict_word(loss.passed(), loss.tolerance.limit), loss.tolerance.name,
                    std::string(name_of(loss.tolerance.metric)), fmt::format("{:.3g}", loss.loss),
                    fmt::format("{:g}", loss.tolerance.limit),
                    loss.recorded ? fmt::format("{:.3g}", *loss.recorded) : "", loss.worst_sample,
                    several_plans ? shapes_text(loss.plan) : ""});
  }
  Output::table(rows);
  std::set<std::pair<InputShapes, size_t>> scored;
  for (const Audit::Loss& loss : audit.losses) {
    if (loss.score.rows == 0 || !scored.emplace(loss.plan, loss.tolerance.output).second) continue;
    Output::line(fmt::format("Output '{}' gets {:.2f}% of {} labels right, and its reference {:.2f}%.",
                             loss.tolerance.name, 100 * loss.score.accuracy(), loss.score.rows,
                             100 * loss.score.reference_accuracy()));
  }
  const auto explained =
      std::ranges::find_if(audit.losses, [](const Audit::Loss& loss) { return !loss.reason.empty(); });
  if (explained != audit.losses.end()) Output::line(fmt::format("It fails because {}.", explained->reason));
  if (audit.wide_samples) {
    const std::vector<std::string>& wide = *audit.wide_samples;
    Output::line(fmt::format("The range guard sent {} of the {} down its slower path on floats{}.",
                             wide.size(), audit.samples,
                             wide.empty() ? "" : fmt::format(", first '{}'", wide[0])));
  }
}

void print_timings(const Audit& audit) {
  Output::line(fmt::format("Median latency on {}:", device_text(audit.device)));
  const auto text = [](double ms) { return std::isinf(ms) ? "" : fmt::format("{:.4g} ms", ms); };
  Table rows{{"", "now", "limit", "recorded", "shapes"}};
  for (const Audit::Timing& timing : audit.timings) {
    rows.push_back({verdict_word(timing.passed(), timing.limit_ms), text(timing.ms), text(timing.limit_ms),
                    text(timing.recorded_ms.value_or(INFINITY)), shapes_text(timing.shapes)});
  }
  Output::table(rows);
}

void print_changes(const Audit& audit) {
  Output::line(audit.changes.empty() ? "Nothing that it records has changed since it was made."
                                     : "Changed since it was made:");
  Table rows;
  for (const Audit::Change& change : audit.changes) rows.push_back({change.text});
  Output::table(rows);
}

class Verify : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("engine", engine_, "ENGINE", "The engine").required();
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override {
    const Audit audit = verify(engine_, options_);
    if (output.json) {
      Output::document(audit.json());
    } else {
      for (const auto print : {print_losses, print_timings, print_changes}) {
        print(audit);
        Output::line();
      }
      Output::line(audit.failed.empty() ? "PASSED"
                                        : fmt::format("FAILED: {}", fmt::join(audit.failed, ", ")));
    }
    return audit.failed.empty() ? Exit::done : Exit::no_route;
  }

 private:
  std::string engine_;
  VerifyOptions options_;
};

const bool has_verify =
    register_command<Verify>("verify", "Check that an engine still meets its tolerance and latency here");

}  // namespace
}  // namespace ridgeline::cli
