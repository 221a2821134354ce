#pragma once

#include <nlohmann/json.hpp>

#include "compiler/options.h"
#include "compiler/profile.h"
#include "measure/timer.h"

namespace ridgeline::compiler {

struct Benchmark {
  DeviceInfo device;
  Latency latency;
  int64_t runs = 0;
  /// How many runs were timed together.
  int burst = 1;
  double wall_ms = 0;
  int64_t launches = 0;
  Executable::Memory memory;
  /// The most bytes of the arena that are in use at once.
  int64_t live_bytes = 0;
  /// If the options ask for them.
  std::optional<std::vector<ProfiledLayer>> layers;
  std::string trace;

  nlohmann::json json() const;
};

Benchmark bench(const Path& engine, const BenchOptions& options);

}  // namespace ridgeline::compiler
