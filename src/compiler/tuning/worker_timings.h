#pragma once

#include <mutex>
#include <nlohmann/json.hpp>

#include "builder/timing_cache.h"

namespace ridgeline::compiler {

/// One problem's measurements, as the tuner and its workers send them to each other.
nlohmann::json timings_entry(const std::string& problem, const Measurements& measurements);
void store_entry(TimingCache& cache, const nlohmann::json& entry, bool lasting);

/// The tactics' timings of all the workers of a run, so that none measures what another has. Every worker
/// takes them in the same order, and so comes to the same plans. Any thread may use it.
class SharedTimings {
 public:
  /// It starts with what the timing cache at `path` holds, and adds to that.
  SharedTimings(const std::filesystem::path& path, const DeviceInfo& device);

  void add(nlohmann::json entry);
  /// The entries after the first `seen`, which it advances.
  nlohmann::json news(size_t& seen);

 private:
  std::mutex mutex_;
  TimingCache cache_;
  std::vector<nlohmann::json> entries_;
};

}  // namespace ridgeline::compiler
