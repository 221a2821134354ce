#include "tuner/gate.h"

#include <algorithm>
#include <utility>

namespace ridgeline {

std::span<const std::string_view> names_of(Bound) {
  static constexpr std::string_view names[] = {"over_tolerance", "over_max_memory", "over_max_latency"};
  return names;
}

std::vector<Miss> Gate::misses(const std::vector<double>& losses, int64_t memory_bytes,
                               double latency_ms) const {
  std::vector<Miss> found;
  for (size_t i = 0; i < tolerances.size(); ++i) {
    found.push_back({Bound::tolerance, losses.at(i), tolerances[i].limit, i});
  }
  found.push_back({Bound::memory, static_cast<double>(memory_bytes), max_memory_bytes});
  found.push_back({Bound::latency, latency_ms, max_latency_ms});
  std::erase_if(found, [](const Miss& miss) { return miss.value <= miss.limit; });
  std::ranges::sort(found, [](const Miss& a, const Miss& b) { return nearer(b, a); });
  return found;
}

// Every miss of a limit of 0 has an infinite factor, so the value breaks ties.
bool nearer(const Miss& a, const Miss& b) {
  return std::pair(a.factor(), a.value) < std::pair(b.factor(), b.value);
}

}  // namespace ridgeline
