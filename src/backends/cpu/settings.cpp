#include "backends/cpu/settings.h"

#include <algorithm>

#include "base/error.h"

namespace ridgeline::cpu {

void check_setting_names(const Tactic& tactic, std::initializer_list<std::string_view> names) {
  for (const auto& [name, value] : tactic.settings) {
    if (std::ranges::find(names, name) == names.end()) {
      throw UserError(
          "tactic '{}' has no setting '{}' for this layer. 'ridgeline tactics' lists those that fit",
          tactic.id(), name);
    }
  }
}

int64_t checked_setting(const Tactic& tactic, std::string_view name, int64_t fallback, int64_t low,
                        int64_t high, int64_t step) {
  const int64_t value = tactic.get(name, fallback);
  if (value < low || value > high || value % step != 0) {
    throw UserError("in tactic '{}', '{}' must be from {} to {}, in steps of {}", tactic.id(), name, low,
                    high, step);
  }
  return value;
}

std::vector<Settings> distinct(Settings first, const std::vector<Settings>& others) {
  std::vector all{std::move(first)};
  for (const Settings& other : others) {
    if (std::ranges::count(all, other) == 0) all.push_back(other);
  }
  return all;
}

}  // namespace ridgeline::cpu
