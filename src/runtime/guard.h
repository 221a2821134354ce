#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "ir/findings.h"
#include "ir/graph.h"

namespace ridgeline {

class Executable;

/// The range guard of an executable with calibrated scales: the inputs that a call must keep within bounds,
/// and the *wide* executable that answers the other calls. Any thread may use it.
class Guard {
 public:
  struct Watched {
    /// Its place among the inputs.
    size_t input = 0;
    InputBounds bounds;
    /// What finds its extremes on a GPU. Null on the host.
    std::shared_ptr<const Executable> on_device;
  };
  /// Gives the lowered graph that computes on floats from the 8-bit weights.
  using WideGraph = std::function<Graph()>;

  /// It refers to `narrow`, whose plan has the bounds.
  Guard(const Executable& narrow, WideGraph wide_graph);

  const std::vector<Watched>& watched() const { return watched_; }
  /// How much of an input of `bytes` the host may read, so that looking stays cheap beside the call.
  int64_t affordable_bytes(int64_t bytes) const;

  Graph wide_graph() const { return wide_graph_(); }
  /// It is made when it is first needed, since its weights are four times as large.
  std::shared_ptr<const Executable> wide() const;

 private:
  const Executable& narrow_;
  WideGraph wide_graph_;
  std::vector<Watched> watched_;
  double affordable_share_ = 1;
  /// The runtime's mutex guards it.
  mutable std::shared_ptr<const Executable> wide_;
};

/// What an engine's guards have done, in all of its contexts and states.
struct GuardTally {
  std::atomic<uint64_t> calls = 0, wide_calls = 0;
  /// These are set once the user has been warned, or needs no warning.
  std::atomic_flag told_of_wide_call, told_of_capture;
};

}  // namespace ridgeline
