#pragma once

#include <nlohmann/json_fwd.hpp>
#include <set>

#include "base/device_info.h"
#include "compiler/tuning/worker_setup.h"
#include "measure/bound.h"
#include "measure/tolerance.h"
#include "tuner/link.h"
#include "tuner/trial.h"
#include "tuner/worker_process.h"

namespace ridgeline::compiler {

class SharedTimings;

/// Runs trials in a `ridgeline-worker`, and starts another when that crashes, hangs or breaks.
class WorkerRunner : public TrialRunner {
 public:
  struct Options {
    WorkerSetup setup;
    std::map<std::string, std::string> environment;
    Closeness closeness;
    double margin = 0;
    /// How long a trial may show no progress. By default that follows from the budget and the trials so far.
    std::optional<double> timeout_seconds;
    /// Needed if a tolerance is `custom`. It gives the loss of the sample of that index.
    std::function<double(size_t index, api::MetricSample sample)> custom_metric;
    /// Its name among several.
    std::string name;
    /// Starts a worker on another machine. If it is empty, the worker is a child process.
    std::function<std::unique_ptr<Link>()> start_elsewhere;
  };

  /// Starts the worker, which opens the device and the model while the caller goes on.
  explicit WorkerRunner(Options options);
  WorkerRunner(const WorkerRunner&) = delete;
  WorkerRunner& operator=(const WorkerRunner&) = delete;
  ~WorkerRunner() override;

  /// A device that does not open is a UserError.
  const DeviceInfo& device(const Tick& tick);
  /// The names of the device's, once it is open.
  const std::vector<std::string>& providers() const { return providers_; }
  /// Which losses `check` gives. `rivals` is as in Caution.
  void set_tolerances(std::vector<Tolerance> tolerances, int64_t rivals) {
    tolerances_ = std::move(tolerances);
    rivals_ = rivals;
  }
  /// Makes it one of several. A worker whose device is not like `device` loses the runner.
  void join(const DeviceInfo& device, SharedTimings& timings);

  std::string name() const override { return options_.name; }
  bool is_ready() const override { return worker_ && opening_answers_ == 2; }
  void get_ready(const Tick& tick) override;
  void expect(const std::vector<Route>& routes) override { expected_ = routes; }
  Planned plan(const Route& route, double seconds, const Tick& tick) override;
  std::optional<Contrast> contrast(const std::string& plan, const Route& route, const Tick& tick) override;
  Checked check(const std::string& plan, const Tick& tick) override;
  Rounds time(const std::vector<std::string>& plans, int rounds, const Tick& tick) override;

 private:
  void spawn();
  void hear(const std::string& chatter);
  /// Asks the user's metric about a sample that the worker has sent.
  void judge(const nlohmann::json& message, const std::string& bytes, const Tick& tick);
  /// Takes a worker's first answer.
  void meet(const nlohmann::json& answer);
  /// Waits until a worker has given `answers` of its two opening answers.
  void await_start(int answers, const Tick& tick);
  nlohmann::json call(const nlohmann::json& request, const std::string& activity, const Tick& tick);
  /// The same for a request that plans `route`, and so needs what the other workers have measured.
  nlohmann::json call_to_plan(nlohmann::json request, const Route& route, const Tick& tick);
  /// The next answer's result. `longest_silence` grows to the longest wait for any message.
  nlohmann::json await(std::string activity, double patience, double& longest_silence, const Tick& tick);
  double patience(double longest_silence) const;

  Options options_;
  std::vector<Tolerance> tolerances_;
  int64_t rivals_ = 1;
  std::vector<Route> expected_;
  /// What a user's metric gave in the check in hand.
  LossSeries custom_held_out_, custom_fitted_;
  std::optional<DeviceInfo> device_;
  std::vector<std::string> providers_;
  std::unique_ptr<Link> worker_;
  /// Null unless it has joined others.
  SharedTimings* timings_ = nullptr;
  size_t timings_sent_ = 0;
  int opening_answers_ = 0;
  int failed_starts_ = 0;
  bool has_timed_ = false;
  bool has_hung_ = false;
  /// Whether a worker has crashed or hung.
  bool has_lost_one_ = false;
  double longest_start_ = 0;
  double longest_step_ = 0;
  std::set<std::string> chatter_;
};

/// Where this installation has that program.
Path worker_program();

/// In words, how two devices differ. Nothing if their times may be compared.
std::string unlikeness(const DeviceInfo& first, const DeviceInfo& other);

}  // namespace ridgeline::compiler
