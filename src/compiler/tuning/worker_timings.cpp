#include "compiler/tuning/worker_timings.h"

#include <cmath>

namespace ridgeline::compiler {

using nlohmann::json;

json timings_entry(const std::string& problem, const Measurements& measurements) {
  json tactics = json::object();
  for (const auto& [tactic, measured] : measurements)
    tactics[tactic] = json::array({measured.ms, measured.noise, measured.fault});
  return {{"problem", problem}, {"tactics", tactics}};
}

void store_entry(TimingCache& cache, const json& entry, bool lasting) {
  const auto number = [](const json& value) { return value.is_null() ? INFINITY : value.get<double>(); };
  Measurements measurements;
  for (const auto& [tactic, values] : entry.at("tactics").items())
    measurements[tactic] = {number(values.at(0)), number(values.at(1)), values.at(2)};
  cache.store(entry.at("problem"), measurements, lasting);
}

SharedTimings::SharedTimings(const std::filesystem::path& path, const DeviceInfo& device)
    : cache_(path, device) {
  cache_.tell_if_foreign(path);
  for (const std::string& problem : cache_.problems())
    entries_.push_back(timings_entry(problem, cache_.find(problem)));
}

void SharedTimings::add(json entry) {
  const std::scoped_lock lock(mutex_);
  store_entry(cache_, entry, /*lasting=*/true);
  entries_.push_back(std::move(entry));
}

json SharedTimings::news(size_t& seen) {
  const std::scoped_lock lock(mutex_);
  json found = json::array();
  for (; seen < entries_.size(); ++seen) found.push_back(entries_[seen]);
  return found;
}

}  // namespace ridgeline::compiler
