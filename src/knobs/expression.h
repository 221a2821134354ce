#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "knobs/route.h"

namespace ridgeline {

/// The most routes that are ever listed one by one. An expression may span more, for a search that does not
/// try every combination.
constexpr uint64_t max_routes = 100000;

/// One term of an expression: a knob, the layers that it is set for, and the values to try.
struct Axis {
  const Knob* knob;
  std::string glob;
  /// At least one, and no two alike.
  std::vector<std::string> values;

  Route set(const Route& route, const std::string& value) const { return route.with(*knob, value, glob); }
  bool operator==(const Axis&) const = default;
};

/// A set of routes: every combination of its axes' values. No two axes share a knob and a glob.
using Expression = std::vector<Axis>;

/// Whether a term may list several values.
enum class Alternatives : uint8_t { allowed, refused };

/// Reads terms such as `-a=x -b=[0|1] -c=* -d=[1..4] -e@"my layer*"=y`. A `#` where a term could start begins
/// a comment. A mistake is a UserError that points at it, and names `file` and the line if there is a file.
Expression parse_expression(std::string_view text, Alternatives alternatives = Alternatives::allowed,
                            std::string_view file = "");
/// One expression, spread over any number of lines.
Expression read_expression_file(const std::filesystem::path& path);

/// As `parse_expression` reads it. It is valid UTF-8 whatever the names hold.
std::string expression_text(std::span<const Axis> axes);

/// How many combinations there are. It saturates.
uint64_t combination_count(std::span<const Axis> axes);
/// `base` under every combination, the last axis changing fastest. More than `max_routes` is a UserError.
std::vector<Route> combinations(std::span<const Axis> axes, const Route& base = {});

/// The knob of that name. If there is none, a UserError that suggests the nearest.
const Knob& knob_named(std::string_view name);

}  // namespace ridgeline
