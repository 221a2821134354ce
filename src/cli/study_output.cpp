#include "cli/study_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "compiler/option_values.h"
#include "compiler/tuning/study_json.h"
#include "compiler/tuning/words.h"
#include "knobs/expression.h"
#include "knobs/route_text.h"
#include "tuner/verdict.h"

namespace ridgeline::cli {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string_view ending_words(Ending ending) {
  switch (ending) {
    case Ending::unfinished: return "it has not finished; 'ridgeline tune --resume' continues it";
    case Ending::searched: return "the search finished";
    case Ending::budget: return "the budget ended the search, and --resume continues it";
    case Ending::interrupted: return "it was interrupted, and --resume continues it";
    case Ending::worker_lost: break;
  }
  return "no worker could be started, and --resume continues it";
}

std::vector<std::string> figures_row(const Standings& standings, std::string label, const Trial& trial) {
  return {std::move(label), latency_text(standings.latency_ms(trial)),
          fmt::format("{:.2f}x", 1 / standings.relative(trial)),
          fmt::format("{:.3g}", standings.worst_loss(trial)), size_text(trial.memory_bytes)};
}

void print_losses(const Standings& standings, const Trial& trial) {
  Table rows{{"output", "metric", "loss", "tolerance"}};
  if (!trial.held_out_losses.empty())
    rows[0] = {"output", "metric", "bound for new inputs", "tolerance", "worst held-out sample"};
  const std::vector<double> losses = standings.losses(trial);
  for (size_t i = 0; i < losses.size(); ++i) {
    const Tolerance& tolerance = standings.gate().tolerances[i];
    rows.push_back({tolerance.name, std::string(name_of(tolerance.metric)), fmt::format("{:.3g}", losses[i]),
                    fmt::format("{:g}", tolerance.limit)});
    if (const auto held_out = held_out_loss(trial, tolerance))
      rows.back().push_back(fmt::format("{:.3g}", *held_out));
  }
  Output::table(rows);
}

void print_winner(const Standings& standings, const Trial& winner) {
  const Trial& standard = *standings.default_trial();
  const Trial* baseline = standings.find(standings.run().precision_baseline);
  Table rows{{"", "latency", "speed-up", "loss", "memory"}, figures_row(standings, "default", standard)};
  if (baseline != nullptr && baseline != &standard && baseline != &winner) {
    rows.push_back(figures_row(standings, "default at the winner's precision", *baseline));
  }
  rows.push_back(figures_row(standings, fmt::format("winner (trial {})", winner.id), winner));
  Output::table(rows);
  Output::line();

  if (&winner == &standard) {
    Output::line("The default route wins: no eligible route was faster beyond noise.");
  } else {
    const Speedup speedup = speedup_of(standings);
    Output::line(
        speedup.from_precision
            ? fmt::format("Gain: {:.2f}x from lower precision, times {:.2f}x from the other knobs.",
                          *speedup.from_precision, speedup.from_other_knobs())
            : "The gain cannot be split: the default route was not measured at the winner's precision.");
    if (standings.finalist(winner) == nullptr) Output::line("The winner was not timed again in the finals.");
    Output::line("Knobs that differ from the default:");
    Table knobs;
    const Route route = standings.acting_route(winner);
    for (const Route::Setting& setting : route.settings()) {
      const Axis axis{setting.knob, setting.glob, {setting.value}};
      knobs.push_back(
          {expression_text({&axis, 1}), fmt::format("(default {})", setting.knob->default_value)});
    }
    Output::table(knobs);
  }
  Output::line(fmt::format("The winner's loss on {}:", standings.run().conditions.at("samples")));
  print_losses(standings, winner);
  Output::line(coverage_text(standings.coverage(winner), standings.run().has_random_samples()));
}

void print_unproven(const Standings& standings) {
  const Trial* trial = standings.fastest_unproven();
  if (trial == nullptr) return;
  Output::line(fmt::format(
      "Trial {} ({}, {:.2f}x) was within the tolerance on every sample, but its bound for new inputs is "
      "{:.3g}. More samples narrow a bound.",
      trial->id, route_words(trial->route), 1 / standings.relative(*trial), standings.worst_loss(*trial)));
}

void print_exclusions(const Standings& standings) {
  Table rows;
  int64_t total = 0;
  for (const auto& [status, count] : standings.excluded()) {
    total += count;
    const Trial& first = *std::ranges::find(standings.trials(), status,
                                            [&](const Trial& trial) { return standings.status(trial); });
    rows.push_back(
        {std::to_string(count), status_words(status),
         fmt::format("{}trial {}: {}", count > 1 ? "such as " : "", first.id, route_words(first.route))});
  }
  Output::line(
      fmt::format("Excluded: {} of {} routes{}", total, standings.trials().size(), total > 0 ? ":" : "."));
  Output::table(rows);
  // Without a winner, the nearest miss has had its reason told.
  for (const Trial& trial : standings.trials()) {
    const std::string reason = standings.shape_reason(trial);
    if (reason.empty() || (standings.run().winner == 0 && &trial == standings.nearest_miss())) continue;
    Output::line(fmt::format("In trial {}, {}.", trial.id, reason));
    break;
  }
}

void print_verdict(const Standings& standings) {
  const Run& run = standings.run();
  const auto repeats =
      std::ranges::count_if(standings.trials(), [](const Trial& trial) { return trial.same_as != 0; });
  const size_t count = standings.trials().size();
  const std::string routes =
      fmt::format("{} route{}{} on {}", count, count == 1 ? "" : "s",
                  repeats > 0 ? fmt::format(" with {} distinct plans", count - repeats) : "",
                  run.conditions.at("device"));
  const std::string time = run.seconds > 0 ? fmt::format(" in {:.1f} s", run.seconds) : "";
  Output::line(standings.picked() ? fmt::format("Judged the study's {}, with no new trials.", routes)
                                  : fmt::format("Tried {}{}: {}.", routes, time, ending_words(run.ending)));
  Output::line();
  if (const Trial* winner = standings.find(run.winner)) {
    print_winner(standings, *winner);
  } else if (const Trial* nearest = standings.nearest_miss(); nearest != nullptr && standings.decided()) {
    Output::line(nearest_miss_text(standings));
    print_losses(standings, *nearest);
  }
  if (standings.decided()) print_unproven(standings);
  print_exclusions(standings);
}

void print_trials(const Standings& standings) {
  Table rows{{"trial", "latency", "speed-up", "loss", "memory", "status", "route"}};
  for (const Trial& trial : standings.trials()) {
    const std::string id = std::to_string(trial.id);
    auto& row = rows.emplace_back(trial.measured() ? figures_row(standings, id, trial)
                                                   : std::vector<std::string>{id, "", "", "", ""});
    row.push_back(trial.id == standings.run().winner ? "winner" : status_words(standings.status(trial)));
    row.push_back(route_words(trial.route));
    if (trial.same_as != 0) row.back() += fmt::format("  (the plan of trial {})", trial.same_as);
    if (!trial.reason.empty()) row.back() += fmt::format("  ({})", trial.reason);
  }
  Output::table(rows);
}

/// Three digits, rounded up so that the loss is within the tolerance that is shown.
std::string tolerance_text(double loss) {
  const std::string text = fmt::format("{:.3g}", loss);
  const double shown = real_from(text);
  return shown >= loss ? text : fmt::format("{:.3g}", shown + std::pow(10, std::floor(std::log10(loss)) - 2));
}

void print_frontier(const Run& run, const std::deque<Trial>& trials) {
  const Standings standings(run, trials, uniform_gate(run, INFINITY));
  Table rows{{"trial", "latency", "speed-up", "tolerance", "memory", "route"}};
  for (const int64_t id : frontier(run, trials)) {
    const Trial& trial = *standings.find(id);
    auto& row = rows.emplace_back(figures_row(standings, std::to_string(id), trial));
    row[3] = tolerance_text(standings.worst_loss(trial));
    row.push_back(route_words(trial.route));
  }
  if (rows.size() == 1) return;
  Output::line(fmt::format("The frontier: what 'ridgeline pick' builds from each {} tolerance up.",
                           name_of(usual_metric(run))));
  Output::table(rows);
  Output::line();
}

}  // namespace

Exit print_tuning(const Tuning& tuning, const Output& output) {
  const Standings standings = tuning.standings();
  const Exit exit = tuning.run.winner != 0 ? Exit::done : Exit::no_route;
  if (output.json) {
    if (exit != Exit::done) log::note(nearest_miss_text(standings));
    Output::document(tuning_json(tuning));
    return exit;
  }
  print_verdict(standings);
  Output::line();
  Output::line(tuning.engine.empty() ? "No engine was written." : "Engine: " + tuning.engine);
  if (!tuning.plan.empty()) Output::line("Plan:   " + tuning.plan);
  Output::line("Study:  " + tuning.study);
  if (!tuning.report.empty()) Output::line("Report: " + tuning.report);
  return exit;
}

void print_study(const StoredStudy& stored) {
  const Run& run = stored.run;
  const std::deque<Trial>& trials = stored.trials;
  const Standings standings(run, trials);
  Output::line(fmt::format("Study of {} (model {}), by search {}. It is valid for:", run.model_path,
                           run.model, name_of(run.search)));
  Table conditions;
  for (const auto& [name, value] : run.conditions) conditions.push_back({name, value});
  Output::table(conditions);
  Output::line();
  print_trials(standings);
  if (const size_t others = stored.other_trials; others > 0) {
    Output::line(fmt::format("{} more trials were made under other conditions; --json lists them.", others));
  }
  Output::line();
  print_frontier(run, trials);
  print_verdict(standings);
}

}  // namespace ridgeline::cli
