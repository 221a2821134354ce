#include "compiler/tuning/study_json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/failure.h"
#include "knobs/route_text.h"
#include "tuner/verdict.h"

namespace ridgeline::compiler {
namespace {

using nlohmann::json;

/// JSON has no infinity.
json number(double value) { return std::isinf(value) ? json("inf") : json(value); }
json id_or_null(int64_t id) { return id != 0 ? json(id) : json(); }

/// What holds of a trial whatever it is compared with.
json facts_json(const Trial& trial, const Gate& gate, const std::vector<double>& values) {
  json result{{"id", trial.id},
              {"run", trial.run},
              {"route", trial.route},
              {"status", name_of(trial.outcome)},
              {"reason", text_or_null(trial.reason)},
              {"same_plan_as", id_or_null(trial.same_as)},
              {"unmeasured_problems", trial.unmeasured},
              {"seconds", trial.seconds}};
  if (!trial.worker.empty()) result["worker"] = trial.worker;
  if (!trial.measured()) return result;
  result["memory_bytes"] = trial.memory_bytes;
  result["measured_latency_ms"] = trial.latency_ms;
  json& losses = result["losses"] = json::array();
  for (size_t i = 0; i < values.size(); ++i) {
    const Tolerance& tolerance = gate.tolerances[i];
    losses.push_back({{"output", tolerance.name},
                      {"metric", name_of(tolerance.metric)},
                      {"loss", number(values[i])},
                      {"tolerance", number(tolerance.limit)}});
    if (const auto held_out = held_out_loss(trial, tolerance))
      losses.back()["held_out_loss"] = number(*held_out);
  }
  return result;
}

json trial_json(const Standings& standings, const Trial* trial) {
  if (trial == nullptr) return nullptr;
  json result =
      facts_json(*trial, standings.gate(), trial->measured() ? standings.losses(*trial) : trial->losses);
  result["status"] = standings.status(*trial);
  if (!trial->measured()) return result;
  const Finalist* finalist = standings.finalist(*trial);
  result["latency_ms"] = standings.latency_ms(*trial);
  result["speedup"] = 1 / standings.relative(*trial);
  result["noise"] = finalist != nullptr ? finalist->noise : trial->noise;
  result["finalist"] = finalist != nullptr;
  result["loss"] = number(standings.worst_loss(*trial));
  result["coverage"] = standings.coverage(*trial);
  return result;
}

json run_json(const Run& run) {
  return {{"run", run.id},
          {"model", {{"path", run.model_path}, {"hash", run.model}}},
          {"device", run.device_kind},
          {"conditions", run.conditions},
          {"search", name_of(run.search)},
          {"routes", run.space},
          {"max_latency_ms", number(run.gate.max_latency_ms)},
          {"max_memory_bytes", number(run.gate.max_memory_bytes)},
          {"budget_seconds", run.budget_seconds},
          {"seconds", run.seconds},
          {"ending", name_of(run.ending)}};
}

json summary_json(const Standings& standings) {
  const Run& run = standings.run();
  const Trial* winner = standings.find(run.winner);
  json result = run_json(run);
  result["max_latency_ms"] = number(standings.gate().max_latency_ms);
  result["max_memory_bytes"] = number(standings.gate().max_memory_bytes);
  result["default"] = trial_json(standings, standings.default_trial());
  result["winner"] = trial_json(standings, winner);
  result["precision_baseline"] = trial_json(standings, standings.find(run.precision_baseline));
  const bool missed = winner == nullptr && standings.decided();
  result["nearest_miss"] = trial_json(standings, missed ? standings.nearest_miss() : nullptr);

  json& speedups = result["speedup"];
  json& knobs = result["knobs"] = json::array();
  if (winner != nullptr) {
    const Speedup speedup = speedup_of(standings);
    speedups = {{"total", speedup.total},
                {"precision", speedup.from_precision ? json(*speedup.from_precision) : json()},
                {"other_knobs", speedup.from_precision ? json(speedup.from_other_knobs()) : json()}};
    const Route route = standings.acting_route(*winner);
    for (const Route::Setting& setting : route.settings()) {
      knobs.push_back({{"name", setting.knob->name},
                       {"layers", text_or_null(setting.glob)},
                       {"value", setting.value},
                       {"default", setting.knob->default_value}});
    }
  }
  json& excluded = result["excluded"] = json::object();
  for (const auto& [status, count] : standings.excluded()) excluded[std::string(status)] = count;
  json& trials = result["trials"] = json::array();
  for (const Trial& trial : standings.trials()) trials.push_back(trial_json(standings, &trial));
  return result;
}

}  // namespace

json text_or_null(const std::string& text) { return text.empty() ? json() : json(text); }

Speedup speedup_of(const Standings& standings) {
  Speedup speedup{1 / standings.relative(*standings.find(standings.run().winner))};
  const Trial* baseline = standings.find(standings.run().precision_baseline);
  if (baseline != nullptr) speedup.from_precision = 1 / standings.relative(*baseline);
  return speedup;
}

api::Trial public_trial(const Standings& standings, const Trial& trial) {
  return {trial.route, standings.worst_loss(trial), standings.latency_ms(trial),
          1 / standings.relative(trial)};
}

json tuning_json(const Tuning& tuning) {
  json result = summary_json(tuning.standings());
  result["study"] = tuning.study;
  result["engine"] = text_or_null(tuning.engine);
  result["plan"] = text_or_null(tuning.plan);
  result["report"] = text_or_null(tuning.report);
  if (tuning.run.winner == 0) result["exit_code"] = Exit::no_route;
  return result;
}

json study_json(const StoredStudy& stored) {
  const Study& study = stored.study;
  const Standings standings(stored.run, stored.trials);
  json result = summary_json(standings);
  result["kind"] = "study";
  result["study"] = stored.path;
  result["format"] = Study::format_version;
  const Run& last = standings.run();
  const Standings uniform(last, standings.trials(), uniform_gate(last, INFINITY));
  result["frontier_metric"] = name_of(usual_metric(last));
  json& points = result["frontier"] = json::array();
  for (const int64_t id : frontier(last, standings.trials())) {
    const Trial& trial = *uniform.find(id);
    points.push_back({{"id", id},
                      {"route", trial.route},
                      {"loss", number(uniform.worst_loss(trial))},
                      {"latency_ms", uniform.latency_ms(trial)},
                      {"speedup", 1 / uniform.relative(trial)},
                      {"memory_bytes", trial.memory_bytes},
                      {"finalist", uniform.finalist(trial) != nullptr}});
  }
  json& runs = result["runs"] = json::array();
  json& others = result["incomparable_trials"] = json::array();
  const std::deque<Trial> trials = study.trials();
  for (const Run& run : study.runs()) {
    runs.push_back(run_json(run));
    if (run.conditions == standings.run().conditions) continue;
    for (const Trial& trial : trials) {
      if (trial.run == run.id) others.push_back(facts_json(trial, run.gate, trial.losses));
    }
  }
  return result;
}

}  // namespace ridgeline::compiler
