#include "cli/plan_output.h"

#include <fmt/ranges.h>

#include <cmath>

#include "compiler/option_values.h"
#include "flexible/shape_range.h"
#include "knobs/route_text.h"
#include "measure/bound.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

void add_evidence(std::vector<std::vector<std::string>>& rows, const Evidence& evidence) {
  for (const Evidence::Loss& loss : evidence.losses) {
    rows.push_back(
        {"loss",
         fmt::format("{:.3g} {} on {}, over {} {}sample{}{}", loss.loss, loss.metric,
                     loss.output.empty() ? "all outputs" : fmt::format("'{}'", loss.output), evidence.samples,
                     evidence.random_samples ? "random " : "", evidence.samples == 1 ? "" : "s",
                     std::isinf(loss.tolerance) ? "" : fmt::format(" (tolerance {})", loss.tolerance))});
    if (loss.held_out) {
      const bool bounded = evidence.coverage.has_value();
      rows.push_back({"", fmt::format("{}{:.3g} at worst on the samples held out of any fit",
                                      bounded ? "as a bound for new inputs; " : "", *loss.held_out)});
    }
  }
  rows.push_back({"new inputs", evidence.coverage
                                    ? coverage_text(*evidence.coverage, evidence.random_samples)
                                    : "No share of them is promised. 'ridgeline tune' bounds their loss."});
  if (evidence.latency_ms) rows.push_back({"latency", fmt::format("{:.4g} ms", *evidence.latency_ms)});
  if (evidence.default_latency_ms) {
    rows.push_back({"default route", fmt::format("{:.4g} ms", *evidence.default_latency_ms)});
  }
}

void add_flexibility(std::vector<std::vector<std::string>>& rows, const compiler::Flexibility& engine) {
  const ShapeRange& range = engine.range;
  if (range.least != range.most) {
    rows.push_back({"shapes", fmt::format("{} to {}", shapes_text(range.least), shapes_text(range.most))});
    for (const Plan& plan : engine.plans) {
      rows.push_back(
          {"", fmt::format("{} has a plan{}, whose loss was {}checked", shapes_text(plan.shapes),
                           plan.range ? " that serves them all" : "", plan.evidence ? "" : "not ")});
    }
    if (engine.keeps_model)
      rows.push_back({"", "others are planned when they come, and their loss is not checked"});
  }
  if (engine.staged)
    rows.push_back({"stages", "its work depends on the values of its inputs, so it is planned as it runs"});
}

}  // namespace

void print_summary(const Plan& plan, const std::optional<compiler::Flexibility>& flexible) {
  const std::string route = route_text(plan.route);
  std::vector<std::vector<std::string>> rows{{"device", device_text(plan.device)},
                                             {"route", route.empty() ? "the default" : route}};
  if (plan.constraints != Constraints{}) {
    rows.push_back({"constraints", fmt::format("workspace of {}{}", size_text(plan.constraints.workspace),
                                               plan.constraints.deterministic ? ", deterministic" : "")});
    if (plan.constraints.trips != Constraints().trips)
      rows.push_back({"", fmt::format("at most {} trips a loop", plan.constraints.trips)});
    if (!plan.constraints.guard) rows.push_back({"", "no range guard"});
  }
  for (const InputBounds& bounds : plan.findings.guard) {
    rows.push_back({"range guard", fmt::format("'{}' from {:.3g} to {:.3g}, and each item reaching {:.3g}",
                                               bounds.input, bounds.low, bounds.high, bounds.least_peak)});
  }
  if (plan.evidence) add_evidence(rows, *plan.evidence);
  if (flexible) add_flexibility(rows, *flexible);
  for (const KeptWide& wide : plan.kept_wide) {
    rows.push_back({"kept wide", wide.reason + ':'});
    for (const std::string& node : wide.sources) rows.push_back({"", "  " + node});
  }
  if (!plan.findings.spared.empty()) rows.push_back({"spared", "by the error budget:"});
  for (const KeptWide& layer : plan.findings.spared)
    rows.push_back({"", fmt::format("  {}: {}", layer.sources[0], layer.reason)});
  if (!plan.findings.forms.empty()) rows.push_back({"other forms", "by the error budget:"});
  for (const LayerSetting& form : plan.findings.forms)
    rows.push_back({"", fmt::format("  {}: -{}={}", form.sources[0], form.knob, form.value)});
  Output::table(rows);
}

void print_profile(std::vector<ProfiledLayer> rows) {
  constexpr size_t shown_nodes = 4;
  double total = 0, floor = 0;
  for (const ProfiledLayer& row : rows) total += row.ms, floor += row.floor.ms();
  std::vector<std::vector<std::string>> table{
      {"ms", "share", "GB/s", "GFLOP/s", "over floor", "op", "layer", "tactic", "ONNX nodes"}};
  for (ProfiledLayer& row : rows) {
    if (const size_t count = row.nodes.size(); count > shown_nodes) {
      row.nodes.resize(shown_nodes);
      row.nodes.back() = fmt::format("and {} more", count - shown_nodes + 1);
    }
    const auto rate = [&](double amount) {
      return amount > 0 ? fmt::format("{:.0f}", amount / row.ms / 1e6) : "";
    };
    table.push_back({fmt::format("{:.4f}", row.ms), fmt::format("{:4.1f}%", 100 * row.ms / total),
                     rate(row.work.bytes), rate(2 * row.work.products),
                     fmt::format("{:.1f}x {}", row.ms / row.floor.ms(), row.bound()), row.layer.op,
                     row.layer.name, row.layer.tactic.id() + (row.last_resort ? " (a last resort)" : ""),
                     fmt::format("{}", fmt::join(row.nodes, ", "))});
  }
  Output::line();
  Output::line(fmt::format("The layers take {:.4g} ms in all, and their floors {:.4g} ms", total, floor));
  Output::table(table);
}

}  // namespace ridgeline::cli
