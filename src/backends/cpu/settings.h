#pragma once

#include <initializer_list>
#include <vector>

#include "tactics/tactic.h"

namespace ridgeline::cpu {

/// Throws UserError if `tactic` has a setting that is not among `names`.
void check_setting_names(const Tactic& tactic, std::initializer_list<std::string_view> names);

/// The setting `name`, or `fallback`. Throws UserError unless it is a multiple of `step` in [low, high].
int64_t checked_setting(const Tactic& tactic, std::string_view name, int64_t fallback, int64_t low,
                        int64_t high, int64_t step = 1);

inline bool checked_flag(const Tactic& tactic, std::string_view name) {
  return checked_setting(tactic, name, 0, 0, 1) != 0;
}

using Settings = decltype(Tactic::settings);

/// `first`, and then those of `others` that differ from all before.
std::vector<Settings> distinct(Settings first, const std::vector<Settings>& others);

}  // namespace ridgeline::cpu
