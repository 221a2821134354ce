#include "builder/in_place_timing.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "base/quantiles.h"
#include "builder/policy.h"
#include "data/samples.h"
#include "measure/layer_times.h"

namespace ridgeline {
namespace {

constexpr double in_place_seconds = 0.6;

/// Times that were taken in different runs cannot be compared, so each set of rivals has its own entry.
std::string key_in_place(const CloseRace& race) {
  std::string key = race.key + " in place among";
  for (const Choice& rival : race.rivals) key += ' ' + rival.tactic.id();
  return key;
}

const Tactic& rival_in(const CloseRace& race, size_t engine) {
  return race.rivals[engine % race.rivals.size()].tactic;
}

void store_times(TimingCache& cache, const CloseRace& race, const std::vector<std::vector<double>>& engines) {
  std::map<std::string, std::vector<double>> times;
  for (size_t engine = 0; engine < engines.size(); ++engine) {
    for (const size_t layer : race.layers)
      times[rival_in(race, engine).id()].push_back(engines[engine][layer]);
  }
  Measurements measurements;
  for (const auto& [id, all] : times) {
    measurements[id] = {std::max(median(all), 1e-9)};
    log::detail(fmt::format("in place: {}: {:.4f} ms", id, measurements[id].ms));
  }
  cache.store(key_in_place(race), measurements);
}

}  // namespace

void settle_in_place(Selection& selection, const std::shared_ptr<Runtime>& runtime, TimingCache& cache,
                     const Graph& imported, const Graph& lowered, const Plan& plan, const Pacing& pacing) {
  if (std::ranges::any_of(lowered.nodes, is_control, &Node::op)) return;
  std::vector<const CloseRace*> open;
  size_t engines = 0;
  for (const CloseRace& race : selection.close_races) {
    if (!cache.find(key_in_place(race)).empty()) continue;
    open.push_back(&race);
    engines = std::max(engines, race.rivals.size());
  }
  const auto tick = [&] {
    if (pacing.progress) pacing.progress(0, open.size());
  };

  std::vector<Execution> executions;
  for (size_t engine = 0; engine < engines && !pacing.expired(); ++engine) {
    tick();
    Plan variant = plan;
    for (size_t i = 0; i < variant.layers.size(); ++i) variant.layers[i].tactic = selection.choices[i].tactic;
    for (const CloseRace* race : open) {
      for (const size_t layer : race->layers) variant.layers[layer].tactic = rival_in(*race, engine);
    }
    executions.emplace_back(std::make_shared<const Executable>(runtime, lowered, std::move(variant)));
  }
  if (pacing.expired()) {
    selection.unmeasured += open.size();
  } else if (!open.empty()) {
    const std::vector<Tensor> inputs = Samples::random(imported, 1, 0).load(0).inputs;
    std::vector<Execution*> all;
    for (Execution& execution : executions) all.emplace_back(&execution)->set_inputs(inputs);
    const std::vector<std::vector<double>> times = layer_times_in_turns(all, in_place_seconds, tick);
    for (const CloseRace* race : open) store_times(cache, *race, times);
  }

  for (const CloseRace& race : selection.close_races) {
    std::vector<Tactic> tactics;
    for (const Choice& rival : race.rivals) tactics.push_back(rival.tactic);
    const Tactic winner = rank_tactics(tactics, cache.find(key_in_place(race))).at(0);
    for (const size_t layer : race.layers)
      selection.choices[layer] = *std::ranges::find(race.rivals, winner, &Choice::tactic);
  }
}

}  // namespace ridgeline
