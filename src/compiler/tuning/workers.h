#pragma once

#include <list>

#include "compiler/tuning/ray.h"
#include "compiler/tuning/worker_runner.h"
#include "compiler/tuning/worker_timings.h"
#include "tuner/tuner.h"

namespace ridgeline::compiler {

/// The workers of one `tune`: one for each device that --device lists, or those of a Ray cluster.
class TuneWorkers {
 public:
  /// Starts those on this machine, which open the device and the model while the caller goes on. It refers to
  /// `asked`.
  TuneWorkers(const TuneOptions& asked, WorkerRunner::Options options);

  /// Waits for the device that the run is for. One that does not open, or is unlike the others that --device
  /// lists, is a UserError.
  const DeviceInfo& open(const OnnxModel& onnx, const Call& call);
  const std::vector<std::string>& providers() const { return runners_.front().providers(); }

  /// As `ridgeline::tune`, after `open`.
  std::deque<Trial> tune(Run& run, double spare_seconds, StudySlot& slot, TunerHost& host);

 private:
  void add_ray_worker();

  const TuneOptions& asked_;
  WorkerRunner::Options options_;
  std::optional<DeviceInfo> device_;
  std::optional<RayCluster> cluster_;
  std::optional<SharedTimings> timings_;
  std::list<WorkerRunner> runners_;
};

}  // namespace ridgeline::compiler
