#include "compiler/tuning/workers.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "knobs/expression.h"
#include "runtime/devices.h"

namespace ridgeline::compiler {
namespace {

/// How many different arithmetics the search may choose among. `auto` tries fewer than any bound allows for.
int64_t rival_count(const Run& run) {
  if (run.search == Search::automatic) return 1;
  Expression changing = parse_expression(run.space);
  std::erase_if(changing, [](const Axis& axis) { return axis.knob->numerics == Knob::Numerics::keeps; });
  if (run.search == Search::fast) return std::ssize(foreseen_routes(run.search, changing));
  return static_cast<int64_t>(std::min(combination_count(changing), max_routes));
}

}  // namespace

TuneWorkers::TuneWorkers(const TuneOptions& asked, WorkerRunner::Options options)
    : asked_(asked), options_(std::move(options)) {
  const std::vector<std::string> devices = devices_of(asked);
  if (!asked.ray.empty()) return;
  if (devices.size() == 1) {
    runners_.emplace_back(options_);
    return;
  }
  WorkerRunner::Options own = options_;
  own.setup.options.timing_cache.clear();
  const bool on_cpu = parse_device(devices[0]).kind != DeviceKind::cuda;
  const auto count = static_cast<int>(devices.size());
  int& threads = own.setup.options.threads;
  if (on_cpu && threads == 0) threads = std::max(1, available_threads() / count);
  if (on_cpu && count * threads > available_threads()) {
    log::warning(
        fmt::format("the workers have {} threads on {} processors, so they disturb each other's timing",
                    count * threads, available_threads()));
  }
  for (const std::string& device : devices) {
    own.setup.options.device = device;
    own.name = on_cpu ? fmt::format("{}#{}", device, runners_.size()) : device;
    runners_.emplace_back(own);
  }
}

void TuneWorkers::add_ray_worker() {
  WorkerRunner::Options own = options_;
  own.setup = cluster_->setup();
  own.name = fmt::format("ray#{}", runners_.size());
  own.start_elsewhere = std::bind_front(&RayCluster::start_worker, &*cluster_);
  try {
    runners_.emplace_back(std::move(own));
  } catch (const RunnerLost& lost) {
    throw UserError("{}", lost.what());
  }
}

const DeviceInfo& TuneWorkers::open(const OnnxModel& onnx, const Call& call) {
  const auto tick = [&](auto...) { call.check_stop(); };
  // The others start later, or they might take the only room that a busy cluster has.
  if (!asked_.ray.empty()) {
    cluster_.emplace(asked_, options_.setup, onnx, tick);
    add_ray_worker();
  }
  const DeviceInfo& first = device_.emplace(runners_.front().device(tick));
  for (WorkerRunner& runner : runners_) {
    const std::string difference = unlikeness(first, runner.device(tick));
    if (difference.empty()) continue;
    throw UserError("{} is not like {}, so their times cannot be compared: {}. Tune for each by itself",
                    runner.name(), runners_.front().name(), difference);
  }
  return first;
}

std::deque<Trial> TuneWorkers::tune(Run& run, double spare_seconds, StudySlot& slot, TunerHost& host) {
  while (cluster_ && std::ssize(runners_) < cluster_->worker_count()) add_ray_worker();
  for (WorkerRunner& runner : runners_) runner.set_tolerances(run.gate.tolerances, rival_count(run));
  std::vector<TrialRunner*> runners;
  for (WorkerRunner& runner : runners_) runners.push_back(&runner);
  if (cluster_ || runners.size() > 1) {
    timings_.emplace(options_.setup.options.timing_cache, *device_);
    for (WorkerRunner& runner : runners_) runner.join(*device_, *timings_);
    log::note(fmt::format(
        "Using {} worker{} on {}{}", runners.size(), runners.size() == 1 ? "" : "s", device_text(*device_),
        device_->kind == DeviceKind::cpu ? fmt::format(", with --threads {}", device_->processors) : ""));
  }
  // The tuner's threads start workers, and only wait for them.
  const ForkGuard::Lifted lifted;
  return ridgeline::tune(run, spare_seconds, runners, slot, host);
}

}  // namespace ridgeline::compiler
