#pragma once

#include <list>
#include <map>

#include "accuracy/tolerance.h"
#include "builder/fitter.h"
#include "builder/risks.h"
#include "cli/options.h"
#include "tuner/trial.h"

namespace ridgeline::cli {

/// How many samples `tune` makes up when it is given none, and from which seed.
constexpr size_t random_sample_count = 4;
constexpr uint64_t random_sample_seed = 0;

/// The work of a trial, on the device. It keeps the model, its weights and kernels, and the engines that were
/// timed last.
class WorkerSession {
 public:
  /// Called between steps, as a sign of life.
  using Report = std::function<void(const std::string& activity)>;
  /// Gets the model's outputs on one sample, their references in the same types, and whether the engine was
  /// fitted without that sample.
  using Show = std::function<void(const std::vector<Port>& ports, const std::vector<Tensor>& outputs,
                                  const std::vector<Tensor>& references, bool held_out)>;

  /// `budget_seconds` is that of the whole search.
  WorkerSession(std::shared_ptr<Device> device, const ModelFlags& flags, double budget_seconds,
                Report report);

  TimingCache& timings() const { return model_.builder.timings(); }

  TrialRunner::Planned plan(const Route& route, double seconds);
  /// It leaves `losses` to the caller, who knows the tolerances. `show` may be empty. `caution` gets its risk
  /// here.
  TrialRunner::Checked check(const std::string& text, Closeness closeness, Caution caution, const Show& show);
  TrialRunner::Rounds time(const std::vector<std::string>& plans, int rounds);

 private:
  struct Model {
    Builder builder;
    Samples samples;
  };
  struct Loaded {
    std::string plan;
    Context context;
    /// From its latest runs; 0 before the first.
    double latency_ms = 0;
  };

  static Model open_model(std::shared_ptr<Device> device, const ModelFlags& flags);
  /// What FP16 would break under `route`. It is measured when a route first asks for FP16.
  std::vector<KeptWide> fragile_under(const Route& route);
  Loaded& load(const std::string& plan);
  Sample sample(size_t index) const;
  /// Gives `sample` the references that it lacks. `outputs` are the default route's if `by_default`.
  void complete(Sample& sample, size_t index, const std::vector<Tensor>& outputs, bool by_default);
  void warm_up(Loaded& loaded);
  /// Runs one sample, adds its losses, and returns the milliseconds that it took.
  double judge(Context& context, size_t index, bool held_out, std::vector<SampleLosses>& meters,
               const Show& show);
  /// Whether an engine of `plan` whose scales left out the fold `left_out` was fitted without that sample.
  bool is_held_out(size_t index, const Plan& plan, size_t left_out) const;

  Report report_;
  Model model_;
  Fitter fitter_;
  Risks risks_{model_.builder};
  std::list<Loaded> loaded_;
  /// The first samples with their references, as many as fit a bound. The others are read for each trial,
  /// and `reference_` computes their references again.
  std::vector<Sample> kept_;
  size_t kept_bytes_ = 0;
  std::optional<Context> reference_;
  /// By the text of the route that it was measured by.
  std::map<std::string, std::vector<KeptWide>> fragile_;
};

}  // namespace ridgeline::cli
