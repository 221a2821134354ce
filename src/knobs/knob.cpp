#include "knobs/knob.h"

#include <algorithm>
#include <ranges>

namespace ridgeline {

namespace knobs {
#define RIDGELINE_KNOB(name, stage, devices, scope, numerics, ...)                                          \
  extern constexpr Knob name{                                                                               \
      #name,      Knob::Stage::stage, Knob::Devices::devices, Knob::Scope::scope, Knob::Numerics::numerics, \
      __VA_ARGS__};
#include "knobs/all.def"
#undef RIDGELINE_KNOB
}  // namespace knobs

std::span<const Knob* const> all_knobs() {
#define RIDGELINE_KNOB(name, ...) &knobs::name,
  static constexpr const Knob* table[] = {
#include "knobs/all.def"  // NOLINT(readability-duplicate-include)
  };
#undef RIDGELINE_KNOB
  return table;
}

const Knob* find_knob(std::string_view name) {
  const auto found = std::ranges::find(all_knobs(), name, &Knob::name);
  return found == all_knobs().end() ? nullptr : *found;
}

std::vector<std::string> Knob::values() const {
  std::vector<std::string> result;
  for (const auto value : std::views::split(value_list, '|')) result.emplace_back(value.begin(), value.end());
  return result;
}

bool Knob::acts_on(DeviceKind device) const {
  return devices == Devices::all || name_of(devices) == name_of(device);
}

std::span<const std::string_view> names_of(Knob::Stage) {
  static constexpr std::string_view names[] = {"fusion", "layout", "codegen", "schedule", "precision"};
  return names;
}

std::span<const std::string_view> names_of(Knob::Devices) {
  static constexpr std::string_view names[] = {"all", "cpu", "cuda"};
  return names;
}

}  // namespace ridgeline
