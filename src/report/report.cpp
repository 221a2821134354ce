#include "report/report.h"

#include "base/stored_json.h"
#include "knobs/route_text.h"
#include "report/knob_effects.h"
#include "tuner/verdict.h"

// Every verdict is made here, by the code that `pick` uses. The page only looks them up.

namespace ridgeline {
namespace {

using nlohmann::json;
using stored::real;

constexpr std::string_view page{
#include "page.inc"
};
constexpr std::string_view data_mark = "{{study}}";

/// A gate for each metric that the study holds on every output, with no limit on the loss.
std::vector<Gate> open_gates(const Run& run, const std::deque<Trial>& trials) {
  std::vector<Gate> gates;
  for (size_t i = 0; i < names_of(Metric{}).size(); ++i) {
    Gate gate = uniform_gate(run, std::numeric_limits<double>::infinity());
    for (Tolerance& tolerance : gate.tolerances) tolerance.metric = static_cast<Metric>(i);
    if (Standings(run, trials, gate).unrecorded() == nullptr) gates.push_back(std::move(gate));
  }
  return gates;
}

Run crowned(Run run, const std::deque<Trial>& trials) {
  crown(run, Ledger(run, trials), run.gate);
  return run;
}

json trials_json(const Standings& standings) {
  const Ledger ledger(standings.run(), standings.trials());
  json list = json::array();
  for (const Trial& trial : standings.trials()) {
    list.push_back({{"id", trial.id},
                    {"route", trial.route},
                    {"status", standings.status(trial)},
                    {"reason", trial.reason},
                    {"measured", trial.measured()},
                    {"same_as", trial.same_as},
                    {"competes", ledger.competes(trial)}});
    if (!trial.measured()) continue;
    json losses = json::array();
    for (const double loss : standings.losses(trial)) losses.push_back(real(loss));
    list.back().update(
        {{"ms", standings.latency_ms(trial)},
         {"speedup", 1 / standings.relative(trial)},
         {"memory", trial.memory_bytes},
         {"finalist", standings.finalist(trial) != nullptr},
         {"bounded", !trial.held_out_losses.empty()},
         {"coverage", coverage_text(standings.coverage(trial), standings.run().has_random_samples())},
         {"losses", losses}});
  }
  return list;
}

/// Under each metric: every trial's worst loss and the output that has it, and the frontier. The winner at a
/// tolerance is the frontier's first trial whose loss is within it.
json metrics_json(const Run& run, const std::deque<Trial>& trials) {
  json list = json::array();
  for (const Gate& gate : open_gates(run, trials)) {
    const Standings standings(run, trials, gate);
    json losses = json::array(), outputs = json::array();
    for (const Trial& trial : trials) {
      const std::vector<double> all = trial.measured() ? standings.losses(trial) : std::vector{0.0};
      const auto worst = std::ranges::max_element(all);
      losses.push_back(real(*worst));
      outputs.push_back(worst - all.begin());
    }
    list.push_back({{"name", name_of(gate.tolerances[0].metric)},
                    {"losses", losses},
                    {"outputs", outputs},
                    {"frontier", frontier(run, trials, gate)}});
  }
  return list;
}

json effects_json(const Standings& standings) {
  json list = json::array();
  for (const KnobEffect& effect : knob_effects(standings.run(), standings.trials())) {
    list.push_back({{"knob", effect.knob->name},
                    {"help", effect.knob->help},
                    {"glob", effect.glob},
                    {"from", effect.from},
                    {"to", effect.to},
                    {"pairs", effect.pairs.size()}});
    if (!effect.time) continue;
    list.back().update({{"speedup", 1 / effect.time->ratio},
                        {"noise", effect.time->noise},
                        {"clear", effect.time->faster() || effect.time->slower()},
                        {"pair", effect.pairs[effect.median]}});
  }
  return list;
}

json samples_json(const SampleSheet& sheet) {
  json worst = json::array(), changed = worst;
  for (const auto& [sample, output, metric, loss] : sheet.worst)
    worst.push_back(
        {{"sample", sample}, {"output", output}, {"metric", name_of(metric)}, {"loss", real(loss)}});
  for (const auto& [sample, output, row, reference, given] : sheet.changed)
    changed.push_back(
        {{"sample", sample}, {"output", output}, {"row", row}, {"reference", reference}, {"given", given}});
  return {{"count", sheet.count},
          {"total", sheet.total},
          {"worst", worst},
          {"labels", sheet.labels},
          {"changed_count", sheet.changed_count},
          {"changed", changed}};
}

json sheets_json(const Standings& standings, const std::map<int64_t, LayerSheet>& sheets) {
  json result = json::object();
  for (const auto& [id, sheet] : sheets) {
    json layers = json::array();
    for (const LayerSheet::Layer& layer : sheet.layers) {
      layers.push_back({{"name", layer.name},
                        {"op", layer.op},
                        {"precision", layer.precision},
                        {"tactic", layer.tactic},
                        {"nodes", layer.nodes},
                        {"reason", layer.reason},
                        {"held_back", layer.held_back}});
    }
    result[std::to_string(id)] = {{"route", route_text(standings.acting_route(*standings.find(id)))},
                                  {"layers", layers},
                                  {"ms", sheet.ms},
                                  {"default_ms", sheet.default_ms},
                                  {"floor_ms", sheet.floor_ms},
                                  {"samples", sheet.samples ? samples_json(*sheet.samples) : json()}};
  }
  return result;
}

json gate_json(const Gate& gate) {
  json tolerances = json::array();
  for (const Tolerance& tolerance : gate.tolerances) {
    tolerances.push_back({{"output", tolerance.name},
                          {"metric", name_of(tolerance.metric)},
                          {"limit", real(tolerance.limit)}});
  }
  return {{"tolerances", tolerances},
          {"max_ms", real(gate.max_latency_ms)},
          {"max_memory", real(gate.max_memory_bytes)}};
}

/// Without a '<', no name can end the script element that holds it.
std::string script_text(const json& data) {
  std::string text;
  for (const char letter : data.dump(-1, ' ', false, json::error_handler_t::replace))
    text += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  return text;
}

}  // namespace

std::vector<int64_t> reported_trials(const Run& run, const std::deque<Trial>& trials) {
  std::vector<int64_t> ids{Standings(run, trials).default_trial()->id};
  const auto add = [&](int64_t id) {
    if (id != 0 && std::ranges::count(ids, id) == 0) ids.push_back(id);
  };
  add(crowned(run, trials).winner);
  std::ranges::for_each(frontier(run, trials), add);
  for (const Gate& gate : open_gates(run, trials)) std::ranges::for_each(frontier(run, trials, gate), add);
  return ids;
}

std::string report_html(const Run& run, const std::deque<Trial>& trials, const ReportExtras& extras) {
  const Standings standings(run, trials);
  std::vector<std::string> outputs;
  for (const Tolerance& tolerance : uniform_gate(run, 0).tolerances) outputs.push_back(tolerance.name);
  const json data{{"model", {{"path", run.model_path}, {"hash", run.model}}},
                  {"conditions", run.conditions},
                  {"search", name_of(run.search)},
                  {"ending", name_of(run.ending)},
                  {"seconds", run.seconds},
                  {"outputs", outputs},
                  {"gate", gate_json(run.gate)},
                  {"metric", name_of(usual_metric(run))},
                  {"default", standings.default_trial()->id},
                  {"winner", crowned(run, trials).winner},
                  {"trials", trials_json(standings)},
                  {"other_trials", extras.other_trials},
                  {"metrics", metrics_json(run, trials)},
                  {"effects", effects_json(standings)},
                  {"sheets", sheets_json(standings, extras.sheets)},
                  {"layer_note", extras.layer_note},
                  {"sample_note", extras.sample_note},
                  {"pick", extras.pick_arguments}};
  return std::string(page).replace(page.find(data_mark), data_mark.size(), script_text(data));
}

}  // namespace ridgeline
