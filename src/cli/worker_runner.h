#pragma once

#include <set>

#include "accuracy/held_out.h"
#include "accuracy/tolerance.h"
#include "cli/options.h"
#include "tuner/custom_metric.h"
#include "tuner/trial.h"
#include "tuner/worker_process.h"

namespace ridgeline::cli {

/// Runs trials in a `ridgeline worker`, and starts another when that crashes, hangs or breaks.
class WorkerRunner : public TrialRunner {
 public:
  struct Options {
    ModelFlags model;
    Closeness closeness;
    double margin = 0;
    double budget_seconds = 0;
    /// How long a trial may show no progress. By default that follows from the budget and the trials so far.
    std::optional<double> timeout_seconds;
    bool verbose = false;
    /// Gets what the worker prints, each distinct line once.
    std::function<void(const std::string&)> on_chatter;
    /// Needed if a tolerance is `custom`.
    CustomMetric* custom_metric = nullptr;
  };

  /// Starts the worker, which opens the device and the model while the caller goes on.
  explicit WorkerRunner(Options options);
  ~WorkerRunner() override;

  /// A device that does not open is a UserError.
  const DeviceInfo& device();
  /// The names of the device's, once it is open.
  const std::vector<std::string>& providers() const { return providers_; }
  /// Which losses `check` gives.
  void set_tolerances(std::vector<Tolerance> tolerances) { tolerances_ = std::move(tolerances); }

  Planned plan(const Route& route, double seconds, const Tick& tick) override;
  Checked check(const std::string& plan, const Tick& tick) override;
  Rounds time(const std::vector<std::string>& plans, int rounds, const Tick& tick) override;

 private:
  void spawn();
  /// Waits until a worker has given `answers` of its two opening answers.
  void await_start(int answers, const Tick& tick);
  nlohmann::json call(const nlohmann::json& request, const std::string& activity, const Tick& tick);
  /// The next answer's result. `longest_silence` grows to the longest wait for any message.
  nlohmann::json await(std::string activity, double patience, double& longest_silence, const Tick& tick);
  double patience(double longest_silence) const;

  Options options_;
  std::string executable_;
  std::vector<Tolerance> tolerances_;
  /// Of the check in hand.
  CustomLosses custom_losses_;
  std::optional<DeviceInfo> device_;
  std::vector<std::string> providers_;
  std::optional<WorkerProcess> worker_;
  int opening_answers_ = 0;
  int failed_starts_ = 0;
  bool has_timed_ = false;
  bool has_hung_ = false;
  double longest_start_ = 0;
  double longest_step_ = 0;
  std::set<std::string> chatter_;
};

}  // namespace ridgeline::cli
