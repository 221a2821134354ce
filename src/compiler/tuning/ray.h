#pragma once

#include "compiler/tuning/terms.h"
#include "compiler/tuning/worker_setup.h"
#include "tuner/worker_process.h"

namespace ridgeline::compiler {

/// A Ray cluster, reached through the relay in python/ridgeline/cluster. The relay copies the model and the
/// samples to each worker, so the machines need share no files.
class RayCluster {
 public:
  /// A cluster that cannot be reached, or has no room for a worker, is a UserError.
  RayCluster(const TuneOptions& options, const WorkerSetup& setup, const OnnxModel& onnx,
             const std::function<void()>& tick);

  int worker_count() const { return worker_count_; }
  /// As it holds where a worker runs.
  const WorkerSetup& setup() const { return setup_; }
  /// Asks for a worker, which lasts as long as the link. Any thread may call it.
  std::unique_ptr<Link> start_worker() const;

 private:
  std::optional<WorkerProcess> relay_;
  std::string socket_;
  int worker_count_ = 0;
  WorkerSetup setup_;
};

}  // namespace ridgeline::compiler
