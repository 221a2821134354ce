#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/device_info.h"

namespace ridgeline {

/// A named setting that changes what the compiler does. Each is declared once, in a `.def` file of this
/// folder, as
///
///     RIDGELINE_KNOB(name, stage, devices, scope, numerics, "default", "value|value|...", "help")
///
/// Names and values are promised to users: add to them, and never remove or rename one.
struct Knob {
  enum class Stage : uint8_t { fusion, layout, codegen, schedule, precision };
  enum class Devices : uint8_t { all, cpu, cuda };
  /// Whether `-knob@GLOB=value` may set it for some layers only.
  enum class Scope : uint8_t { model, layer };
  /// `changes` if its values give results that differ by more than the order of rounding.
  enum class Numerics : uint8_t { keeps, changes };

  std::string_view name;
  Stage stage;
  Devices devices;
  Scope scope;
  Numerics numerics;
  std::string_view default_value;
  /// Separated by `|`. Empty if the knob takes any text.
  std::string_view value_list;
  std::string_view help;

  std::vector<std::string> values() const;
  bool acts_on(DeviceKind device) const;
};

std::span<const std::string_view> names_of(Knob::Stage);
std::span<const std::string_view> names_of(Knob::Devices);

std::span<const Knob* const> all_knobs();
/// Null if there is none of that name.
const Knob* find_knob(std::string_view name);

}  // namespace ridgeline
