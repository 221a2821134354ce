#include "cli/tune_workers.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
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

TuneWorkers::TuneWorkers(const TuneFlags& flags, WorkerRunner::Options options)
    : flags_(flags), options_(std::move(options)) {
  const std::vector<std::string> devices = flags.devices();
  if (!flags.ray_address.empty()) return;
  if (devices.size() == 1) {
    runners_.emplace_back(options_);
    return;
  }
  WorkerRunner::Options own = options_;
  own.model.timing_cache.clear();
  const bool on_cpu = parse_device(devices[0]).kind != DeviceKind::cuda;
  const auto count = static_cast<int>(devices.size());
  int& threads = own.model.device.threads;
  if (on_cpu && threads == 0) threads = std::max(1, available_threads() / count);
  if (on_cpu && count * threads > available_threads()) {
    log::warning(
        fmt::format("the workers have {} threads on {} processors, so they disturb each other's timing",
                    count * threads, available_threads()));
  }
  for (const std::string& device : devices) {
    own.model.device.name = device;
    own.name = on_cpu ? fmt::format("{}#{}", device, runners_.size()) : device;
    runners_.emplace_back(own);
  }
}

void TuneWorkers::add_ray_worker() {
  WorkerRunner::Options own = options_;
  own.model = cluster_->worker_flags();
  own.name = fmt::format("ray#{}", runners_.size());
  own.start_elsewhere = std::bind_front(&RayCluster::start_worker, &*cluster_);
  try {
    runners_.emplace_back(std::move(own));
  } catch (const RunnerLost& lost) {
    throw UserError("{}", lost.what());
  }
}

const DeviceInfo& TuneWorkers::open(const OnnxModel& onnx) {
  // The others start later, or they might take the only room that a busy cluster has.
  if (!flags_.ray_address.empty()) {
    cluster_.emplace(flags_, onnx);
    add_ray_worker();
  }
  const DeviceInfo& first = runners_.front().device();
  for (WorkerRunner& runner : runners_) {
    const std::string difference = unlikeness(first, runner.device());
    if (difference.empty()) continue;
    throw UserError("{} is not like {}, so their times cannot be compared: {}. Tune for each by itself",
                    runner.name(), runners_.front().name(), difference);
  }
  return first;
}

std::deque<Trial> TuneWorkers::tune(Run& run, double spare_seconds, StudySlot& slot, TunerHost& host) {
  while (cluster_ && std::ssize(runners_) < cluster_->worker_count()) add_ray_worker();
  for (WorkerRunner& runner : runners_) runner.set_tolerances(run.gate.tolerances, rival_count(run));
  if (!cluster_ && runners_.size() == 1)
    return ridgeline::tune(run, spare_seconds, runners_.front(), slot, host);

  const DeviceInfo device = runners_.front().device();
  timings_.emplace(options_.model.timing_cache, device);
  std::vector<TrialRunner*> runners;
  for (WorkerRunner& runner : runners_) {
    runner.join(device, *timings_);
    runners.push_back(&runner);
  }
  log::note(fmt::format(
      "Using {} worker{} on {}{}", runners.size(), runners.size() == 1 ? "" : "s", device_text(device),
      device.kind == DeviceKind::cpu ? fmt::format(", with --threads {}", device.processors) : ""));
  return ridgeline::tune(run, spare_seconds, runners, slot, host);
}

}  // namespace ridgeline::cli
