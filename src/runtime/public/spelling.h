#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ridgeline {

/// How a caller writes an option. The code's own messages have the flag.
enum class Spelling : uint8_t {
  /// --max-shape and --budget, for the command.
  flag,
  /// max_shapes and budget_seconds, for C++.
  member,
  /// max_shapes and budget, for Python, C and manifests.
  keyword
};

std::string spelled(std::string_view flag, std::string_view member, Spelling spelling);
/// `message` with each option's flag in that spelling. What stands in quotes is a user's text, and stays.
std::string respelled(std::string_view message, Spelling spelling);

}  // namespace ridgeline
