#pragma once

#include <array>
#include <vector>

#include "runtime/schedule.h"

namespace ridgeline {

inline constexpr int max_streams = 4;

/// For each stream, a step on it, or -1.
using StreamSteps = std::array<int64_t, max_streams>;
inline constexpr StreamSteps no_steps{-1, -1, -1, -1};

/// Layers in their order and on their streams, waiting only for the data that they read.
struct Ordering {
  std::vector<Schedule::Step> steps;
  /// For each step, the last step of each stream that has surely finished when it starts.
  std::vector<StreamSteps> finished;

  /// Whether `earlier` have all surely finished when `step` starts.
  bool all_before(const StreamSteps& earlier, size_t step) const {
    for (int stream = 0; stream < max_streams; ++stream) {
      if (earlier[stream] > finished[step][stream]) return false;
    }
    return true;
  }
};

/// As the knobs `node_order` and `streams` say. A graph with control nodes has one stream.
Ordering order_layers(const Graph& graph, const Route& route, DeviceKind device);

}  // namespace ridgeline
