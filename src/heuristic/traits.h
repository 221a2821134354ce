#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/device_info.h"
#include "tactics/problem.h"
#include "tactics/work.h"

namespace ridgeline {

inline constexpr size_t problem_features = 32;

/// All that the heuristic sees of a problem on a device.
struct Traits {
  Traits(const Problem& problem, const DeviceInfo& device);

  /// Problems of one group are learned from together.
  std::string_view group;
  /// It is seen as `count` matrices of outputs, each of which takes `depth` steps.
  double count = 1, rows = 1, columns = 1, depth = 1;
  double processors;
  /// What its arithmetic, its memory traffic and its start take at the device's usual rates.
  double arithmetic_ms, memory_ms, start_ms;
  /// Mostly logarithms. Stored databases refer to these by place, so new ones go at the end of a new version.
  std::vector<float> features;

  double floor_ms() const { return start_ms + std::max(arithmetic_ms, memory_ms); }
};

}  // namespace ridgeline
