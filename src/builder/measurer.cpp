#include "builder/measurer.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "builder/profiler.h"

namespace ridgeline {
namespace {

/// Enough kernels to keep every thread compiling, and few enough that little is wasted at a deadline.
constexpr size_t kernels_per_thread = 6;

/// One tactic that must run.
struct Entrant {
  Contest* contest;
  Tactic tactic;
  /// Set for the cached tactic that gives the scale.
  std::optional<double> cached_ms;
  std::shared_ptr<const Kernel> kernel;
  std::string failure;
};

std::vector<Entrant> entrants_of(Contest& contest, const Measurements& known) {
  std::vector<Entrant> entrants;
  for (const Tactic& tactic : contest.tactics) {
    if (!known.contains(tactic.id())) entrants.push_back({&contest, tactic});
  }
  if (entrants.empty()) return {};
  // The scale is best set by a tactic that the new ones compete with.
  const auto rank = [&](const Measurements::value_type& entry) {
    const bool outside = std::ranges::count(contest.tactics, entry.first, &Tactic::id) == 0;
    return std::tuple(!entry.second.fault.empty(), outside, entry.second.ms);
  };
  const auto anchor = std::ranges::min_element(known, {}, rank);
  if (anchor != known.end() && anchor->second.fault.empty()) {
    entrants.insert(entrants.begin(), {&contest, Tactic::from_id(anchor->first), anchor->second.ms});
  }
  return entrants;
}

void run_contest(Runtime& runtime, TimingCache& cache, Contest& contest, const std::vector<Entrant>& batch,
                 const std::function<void()>& tick) {
  const Job& job = *contest.job;
  std::vector<const Entrant*> entrants;
  std::vector<std::shared_ptr<const Kernel>> kernels;
  bool any_new = false;
  for (const Entrant& entrant : batch) {
    if (entrant.contest != &contest) continue;
    if (!entrant.kernel) {
      contest.unusable[entrant.tactic.id()] = entrant.failure;
    } else if (entrant.cached_ms || !cache.find(job.key).contains(entrant.tactic.id())) {
      entrants.push_back(&entrant);
      kernels.push_back(entrant.kernel);
      any_new |= !entrant.cached_ms;
    }
  }
  if (!any_new) return;

  std::vector<RaceResult> results;
  try {
    results = race(runtime, job.problem, job.constants, kernels, job.tolerance, tick);
  } catch (const DeviceBroken& broken) {
    // The next process that has this cache goes on without it.
    const auto culprit =
        std::ranges::find(kernels, broken.culprit, [](const auto& kernel) { return kernel.get(); });
    const std::string id = entrants[culprit - kernels.begin()]->tactic.id();
    cache.store(job.key, {{id, {.fault = broken.what()}}});
    throw InternalError("tactic {} broke the device on layer '{}': {}", id, job.node->name, broken.what());
  }
  double scale = 1;
  Measurements lasting;
  Measurements passing;
  for (size_t i = 0; i < results.size(); ++i) {
    Measurement measured = results[i].measurement;
    const std::string id = entrants[i]->tactic.id();
    log::detail(fmt::format("{}: {}: {}", job.node->name, id,
                            measured.fault.empty() ? fmt::format("{:.4f} ms", measured.ms) : measured.fault));
    if (entrants[i]->cached_ms && measured.fault.empty()) {
      scale = *entrants[i]->cached_ms / measured.ms;
      continue;
    }
    measured.ms *= scale;
    (results[i].threw ? passing : lasting)[id] = measured;
  }
  cache.store(job.key, lasting);
  cache.store(job.key, passing, /*lasting=*/false);
}

}  // namespace

void hold_contests(Runtime& runtime, TimingCache& cache, const Route& route, const Constraints& constraints,
                   std::vector<Contest>& contests, const Pacing& pacing) {
  std::vector<Contest*> open;
  for (Contest& contest : contests) {
    contest.held = entrants_of(contest, cache.find(contest.job->key)).empty();
    if (!contest.held) open.push_back(&contest);
  }
  size_t done = 0;
  const auto tick = [&, caller = std::this_thread::get_id()] {
    if (pacing.progress && std::this_thread::get_id() == caller) pacing.progress(done, open.size());
  };
  while (done < open.size() && !pacing.expired()) {
    std::vector<Entrant> batch;
    size_t end = done;
    for (; end < open.size() && batch.size() < kernels_per_thread * runtime.threads(); ++end) {
      std::ranges::move(entrants_of(*open[end], cache.find(open[end]->job->key)), std::back_inserter(batch));
    }
    parallel_for(batch.size(), runtime.threads(), [&](size_t i) {
      if (pacing.expired()) return;
      const Job& job = *batch[i].contest->job;
      const Query query{job.problem, {route, job.node->sources}, constraints};
      batch[i].kernel = usable_kernel(runtime, query, batch[i].tactic, batch[i].failure);
      tick();
    });
    while (done < end && !pacing.expired()) {
      run_contest(runtime, cache, *open[done], batch, tick);
      open[done++]->held = true;
      tick();
    }
    batch.clear();
    runtime.trim();
  }
}

}  // namespace ridgeline
