#pragma once

#include <list>
#include <map>

#include "builder/contraster.h"
#include "builder/fitter.h"
#include "builder/forerunner.h"
#include "builder/risks.h"
#include "compiler/model_inputs.h"
#include "compiler/tuning/worker_setup.h"
#include "measure/judge.h"
#include "measure/timer.h"
#include "measure/tolerance.h"
#include "tuner/trial.h"

namespace ridgeline::compiler {

/// The work of a trial, on the device. It keeps the model, its weights and kernels, and the engines that were
/// timed last.
class WorkerSession {
 public:
  /// Called between steps, as a sign of life.
  using Report = std::function<void(const std::string& activity)>;
  /// Gets what the model gave on the sample of that index, and whether the engine was fitted without it.
  using Show = std::function<void(size_t index, const std::vector<api::Port>& ports, const Judged& judged,
                                  bool held_out)>;

  struct Opened {
    Builder builder;
    Samples samples;
  };

  WorkerSession(std::shared_ptr<Device> device, const WorkerSetup& setup, Report report);
  /// For a job that checks a plan in its own process, as a trial would.
  WorkerSession(Opened model, Report report, double budget_seconds = 0);

  TimingCache& timings() const { return model_.builder.timings(); }

  // `next` are the routes that are likely to follow, whose kernels it may compile meanwhile.
  TrialRunner::Planned plan(const Route& route, double seconds, std::span<const Route> next = {});
  std::optional<Contrast> contrast(const std::string& plan, const Route& route,
                                   std::span<const Route> next = {});
  /// `plan` with its choices of layers and tactics, which were made for other weights. With `fits`, its
  /// scales and what FP16 would break are found again on the samples.
  Plan refit(Plan plan, bool fits);
  /// It leaves `losses` to the caller, who knows the tolerances. `show` may be empty. `caution` gets its risk
  /// here.
  TrialRunner::Checked check(const std::string& text, Closeness closeness, Caution caution, const Show& show);
  TrialRunner::Rounds time(const std::vector<std::string>& plans, int rounds);

 private:
  struct Loaded {
    std::string plan;
    Context context;
    /// Nothing until it has been warmed up.
    std::optional<Timer> timer;
  };

  static Opened open(std::shared_ptr<Device> device, const WorkerSetup& setup);
  Loaded& load(const std::string& plan);
  void find_range_ends();
  /// Raises each loss to that at the ends of the range.
  void check_range_ends(Context& context, Closeness closeness, std::vector<double>& losses);
  /// `rough_ms` is as a Timer takes it.
  Timer& warm_up(Loaded& loaded, double rough_ms = 0);
  /// Runs one sample, adds its losses, and returns the milliseconds that it took.
  double judge(Context& context, size_t index, bool held_out, std::vector<SampleLosses>& meters,
               const Show& show);
  /// Whether an engine of `plan` whose scales left out the fold `left_out` was fitted without that sample.
  bool is_held_out(size_t index, const Plan& plan, size_t left_out) const;

  Report report_;
  Opened model_;
  Judge judge_;
  Fitter fitter_;
  Risks risks_{model_.builder};
  std::vector<Resident> mix_;
  /// Inputs at the ends of the range, with the default route's outputs. They are found when they are first
  /// needed.
  std::optional<std::vector<Sample>> ends_;
  std::list<Loaded> loaded_;
  Roofline roofline_{model_.builder.runtime()};
  /// For the plan that routes were last set against, until the next trial.
  std::string contrasted_plan_;
  std::optional<Contraster> contraster_;
  Forerunner forerunner_{model_.builder};
};

}  // namespace ridgeline::compiler
