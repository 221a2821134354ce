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

struct Runner {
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

  /// An Error in `work` takes this runner out.
  void attempt(const std::function<void()>& work) {
    try {
      if (fit()) work();
    } catch (const Error& error) {
      if (!still_works(*device)) throw DeviceBroken(launch.kernel.get(), error.what());
      result = {{.fault = error.what()}, true};
    }
  }
};

double leading_time(const std::vector<Runner>& runners) {
  double best = never;
  for (const Runner& runner : runners) {
    if (runner.fit()) best = std::min(best, runner.best());
  }
  return best;
}

void run_rounds(Device& device, std::vector<Runner>& runners, const std::function<void()>& tick) {
  // The checked run was each kernel's first, with cold caches. Only a hopeless one is judged by that alone.
  const double cold_lead = leading_time(runners);
  for (Runner& runner : runners) {
    if (runner.rough_ms > 20 * cold_lead && runner.rough_ms > 50) continue;
    runner.attempt([&] { runner.rough_ms = std::min(runner.rough_ms, runner.once->run()); });
  }
  double spent_ms = 0;
  for (size_t round = 0; round < std::size(cuts) && (round < sure_rounds || spent_ms < patience_ms);
       ++round) {
    const double limit = cuts[round] * leading_time(runners) + (round == 0 ? start_ms : 0);
    for (Runner& runner : runners) {
      // All others are judged against the first, so one unlucky time must not take it out.
      const bool spared = &runner == runners.data() && round < sure_rounds;
      if (!spared && (runner.best() > limit || runner.times.size() < round)) continue;
      runner.attempt([&] {
        if (!runner.timer) runner.timer.emplace(device, runner.launch, runner.rough_ms).sample();
        spent_ms += runner.times.emplace_back(runner.timer->sample());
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
  std::vector<Runner> runners;
  for (const auto& kernel : kernels) runners.push_back({&runtime.device(), {kernel}});

  const std::vector<std::string> faults = check_candidates(testbed, tolerance, kernels.size(), [&](size_t i) {
    Runner& runner = runners[i];
    runner.attempt([&] {
      if (runner.once) return;
      runner.launch = testbed.launch_of(kernels[i]);
      runner.once = runtime.device().record({runner.launch});
    });
    testbed.poison(*kernels[i]);
    runner.attempt([&] { runner.rough_ms = std::min(runner.rough_ms, runner.once->run()); });
    tick();
    return runner.fit();
  });
  for (size_t i = 0; i < runners.size(); ++i) {
    if (!faults[i].empty()) runners[i].result = {{.fault = "wrong output: " + faults[i]}};
  }
  run_rounds(runtime.device(), runners, tick);

  std::vector<RaceResult> results;
  for (Runner& runner : runners) {
    if (runner.fit()) {
      // A busy machine only ever adds time, so the best time is the estimate, and the next best tells how
      // sure.
      std::ranges::sort(runner.times);
      const double ms = std::max(runner.best(), 1e-9);
      runner.result.measurement = {ms, runner.times.size() < 2 ? 0 : std::max(runner.times[1] / ms - 1, 0.0)};
    }
    results.push_back(runner.result);
  }
  return results;
}

}  // namespace ridgeline
