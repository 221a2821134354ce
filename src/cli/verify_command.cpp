#include <fmt/ranges.h>

#include <cmath>

#include "base/stored_json.h"
#include "cli/audit.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;
using Table = std::vector<std::vector<std::string>>;

json number_or_null(std::optional<double> value) { return value ? stored::real(*value) : json(); }

void print_json(const Audit& audit, const std::string& engine, const std::vector<std::string>& failed) {
  json losses = json::array(), latencies = json::array(), changes = json::array();
  for (const Audit::Loss& loss : audit.losses) {
    losses.push_back({{"output", loss.tolerance.name},
                      {"metric", name_of(loss.tolerance.metric)},
                      {"loss", stored::real(loss.loss)},
                      {"tolerance", stored::real(loss.tolerance.limit)},
                      {"recorded_loss", number_or_null(loss.recorded)},
                      {"worst_sample", loss.worst_sample},
                      {"plan_shapes", loss.plan},
                      {"passed", loss.passed()}});
  }
  for (const Audit::Timing& timing : audit.timings) {
    latencies.push_back({{"shapes", timing.shapes},
                         {"latency_ms", timing.ms},
                         {"limit_ms", stored::real(timing.limit_ms)},
                         {"recorded_ms", number_or_null(timing.recorded_ms)},
                         {"passed", timing.passed()}});
  }
  for (const Audit::Change& change : audit.changes)
    changes.push_back({{"kind", change.kind}, {"text", change.text}});
  Output::document({{"engine", engine},
                    {"passed", failed.empty()},
                    {"failed", failed},
                    {"device", device_to_json(audit.device)},
                    {"samples", audit.samples},
                    {"computed_references", audit.computed_references},
                    {"losses", losses},
                    {"latencies", latencies},
                    {"changes", changes}});
}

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
    constexpr double unbounded = std::numeric_limits<double>::infinity();
    flags_.engine.declare(parser);
    parser.add("--data", flags_.data, "DIR", "The samples").required();
    parser.add("--model", flags_.model, "MODEL.onnx", "The engine's model, for samples without outputs");
    parser.add("--tolerance", flags_.tolerances, "X",
               "The most loss allowed: X for every output, or OUTPUT:METRIC=X. May be repeated (default: the "
               "engine's)");
    parser.add("--metric", flags_.metric, "NAME",
               "rel-l2, l0, l1, l2, linf, cos or top1 (default: the engine's)");
    parser.add("--atol", flags_.atol, "A", "For l0, as for 'tune' (default: the engine's)").within(0, 1e9);
    parser.add("--rtol", flags_.rtol, "R", "For l0, as for 'tune' (default: the engine's)").within(0, 1e9);
    parser
        .add("--max-latency", flags_.max_latency_ms, "MS",
             "The most median latency allowed (default: that of 'tune', if it had one; inf lifts it)")
        .within(0, unbounded);
    parser
        .add("--max-slowdown", flags_.max_slowdown, "FACTOR",
             fmt::format("The same as a multiple of the latency that was tuned ({})", default_max_slowdown))
        .within(0, unbounded);
    parser.add("--seconds", flags_.seconds, "S", "How long to time for (default: 1)").within(0, 3600);
    parser.flag("--strict", strict_,
                "Fail as well if the device, a library, Ridgeline or a tactic has changed");
  }

  Exit run(const Output& output) override {
    const Audit found = audit(flags_);
    std::vector<std::string> failed;
    if (!found.accurate()) failed.emplace_back("tolerance");
    if (!found.fast()) failed.emplace_back("latency");
    if (strict_ && !std::ranges::all_of(found.changes, &Audit::Change::of_data))
      failed.emplace_back("changes");
    if (output.json) {
      print_json(found, flags_.engine.engine, failed);
    } else {
      for (const auto print : {print_losses, print_timings, print_changes}) {
        print(found);
        Output::line();
      }
      Output::line(failed.empty() ? "PASSED" : fmt::format("FAILED: {}", fmt::join(failed, ", ")));
    }
    return failed.empty() ? Exit::done : Exit::no_route;
  }

 private:
  AuditFlags flags_;
  bool strict_ = false;
};

const bool registered =
    register_command<Verify>("verify", "Check that an engine still meets its tolerance and latency here");

}  // namespace
}  // namespace ridgeline::cli
