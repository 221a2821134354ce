#pragma once

#include <string>
#include <vector>

namespace ridgeline {

/// Whether `text` matches `pattern`, in which `*` is any run of characters and `?` is any one.
/// Every other character stands for itself, so a name with brackets or slashes matches as written.
bool glob_matches(std::string_view pattern, std::string_view text);

/// The name that takes the fewest edits to reach from `word`, or "" if there are no names.
std::string nearest_name(std::string_view word, const std::vector<std::string>& names);

/// The number that `text` starts with, or else NaN. Unlike std::stod, it does not follow the caller's locale.
double real_from(std::string_view text);

/// `text` with each character that would steer a terminal spelled as an escape, such as \n or \x1b. Those
/// are the control characters, and Unicode's line breaks and changes of direction.
std::string printable(std::string_view text);

}  // namespace ridgeline
