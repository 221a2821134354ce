#include "builder/profiler.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "builder/checker.h"
#include "measure/layer_times.h"
#include "tactics/health.h"

namespace ridgeline {
namespace {

/// Before each round, a kernel drops out if its best time is more than this many times the leader's.
constexpr double cuts[] = {6, 2.5, 1.5, 1.25, 1.15, 1.1, 1.1};
/// A lone launch's time includes about this much for starting it, and that may vary as much again.
constexpr double start_ms = 0.02;
/// Past this much time on one problem, `sure_rounds` are enough.
constexpr double patience_ms = 400;
constexpr size_t sure_rounds = 3;
constexpr double never = std::numeric_limits<double>::infinity();

struct Contestant {
  Device* device;
  Launch launch;
  std::unique_ptr<Replay> once;
  /// Of a Replay of one launch.
  double rough_ms = never;
  std::optional<LaunchTimer> timer;
  std::vector<double> times;
  RaceResult result;

  bool fit() const { return result.measurement.fault.empty(); }
  double best() const { return times.empty() ? rough_ms : std::min(rough_ms, std::ranges::min(times)); }

  /// An Error in `work` takes this contestant out.
  void attempt(const std::function<void()>& work) {
    try {
      if (fit()) work();
    } catch (const Error& error) {
      if (!still_works(*device)) throw DeviceBroken(launch.kernel.get(), error.what());
      result = {{.fault = error.what()}, true};
    }
  }
};

double leading_time(const std::vector<Contestant>& contestants) {
  double best = never;
  for (const Contestant& contestant : contestants) {
    if (contestant.fit()) best = std::min(best, contestant.best());
  }
  return best;
}

void run_rounds(Device& device, std::vector<Contestant>& contestants, const std::function<void()>& tick) {
  // The checked run was each kernel's first, with cold caches. Only a hopeless one is judged by that alone.
  const double cold_lead = leading_time(contestants);
  for (Contestant& contestant : contestants) {
    if (contestant.rough_ms > 20 * cold_lead && contestant.rough_ms > 50) continue;
    contestant.attempt([&] { contestant.rough_ms = std::min(contestant.rough_ms, contestant.once->run()); });
  }
  double spent_ms = 0;
  for (size_t round = 0; round < std::size(cuts) && (round < sure_rounds || spent_ms < patience_ms);
       ++round) {
    const double limit = cuts[round] * leading_time(contestants) + (round == 0 ? start_ms : 0);
    for (Contestant& contestant : contestants) {
      // All others are judged against the first, so one unlucky time must not take it out.
      const bool spared = &contestant == contestants.data() && round < sure_rounds;
      if (!spared && (contestant.best() > limit || contestant.times.size() < round)) continue;
      contestant.attempt([&] {
        if (!contestant.timer)
          contestant.timer.emplace(device, contestant.launch, contestant.rough_ms).sample();
        spent_ms += contestant.times.emplace_back(contestant.timer->sample());
      });
    }
    tick();
  }
}

}  // namespace

std::vector<RaceResult> race(Runtime& runtime, const Problem& problem, const LayerConstants& constants,
                             const std::vector<std::shared_ptr<const Kernel>>& kernels, double tolerance,
                             const std::function<void()>& tick) {
  int64_t workspace = 0;
  for (const auto& kernel : kernels) workspace = std::max(workspace, kernel->workspace_bytes());
  Testbed testbed(runtime, problem, constants, workspace);
  std::vector<Contestant> contestants;
  for (const auto& kernel : kernels) contestants.push_back({&runtime.device(), {kernel}});

  const std::vector<std::string> faults = check_candidates(testbed, tolerance, kernels.size(), [&](size_t i) {
    Contestant& contestant = contestants[i];
    contestant.attempt([&] {
      if (contestant.once) return;
      contestant.launch = testbed.launch_of(kernels[i]);
      contestant.once = runtime.device().record({contestant.launch});
    });
    testbed.poison(*kernels[i]);
    contestant.attempt([&] { contestant.rough_ms = std::min(contestant.rough_ms, contestant.once->run()); });
    tick();
    return contestant.fit();
  });
  for (size_t i = 0; i < contestants.size(); ++i) {
    if (!faults[i].empty()) contestants[i].result = {{.fault = "wrong output: " + faults[i]}};
  }
  run_rounds(runtime.device(), contestants, tick);

  std::vector<RaceResult> results;
  for (Contestant& contestant : contestants) {
    if (contestant.fit()) {
      // A busy machine only ever adds time, so the best time is the estimate, and the next best tells how
      // sure.
      std::ranges::sort(contestant.times);
      const double ms = std::max(contestant.best(), 1e-9);
      contestant.result.measurement = {
          ms, contestant.times.size() < 2 ? 0 : std::max(contestant.times[1] / ms - 1, 0.0)};
    }
    results.push_back(contestant.result);
  }
  return results;
}

}  // namespace ridgeline
