#pragma once

#include "cli/tune_flags.h"
#include "tuner/worker_process.h"

namespace ridgeline::cli {

/// A Ray cluster, reached through the relay in python/ridgeline/cluster. The relay copies the model and the
/// samples to each worker, so the machines need share no files.
class RayCluster {
 public:
  /// A cluster that cannot be reached, or has no room for a worker, is a UserError.
  RayCluster(const TuneFlags& flags, const OnnxModel& onnx);

  int worker_count() const { return worker_count_; }
  /// The flags as they hold where a worker runs.
  const ModelFlags& worker_flags() const { return worker_flags_; }
  /// Asks for a worker, which lasts as long as the link. Any thread may call it.
  std::unique_ptr<Link> start_worker(const std::vector<std::string>& arguments) const;

 private:
  std::optional<WorkerProcess> relay_;
  std::string socket_;
  int worker_count_ = 0;
  ModelFlags worker_flags_;
};

}  // namespace ridgeline::cli
