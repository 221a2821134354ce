#include "base/error.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace ridgeline {
namespace {

/// The arguments may hold a user's names, so only the format's own line breaks stay as they are.
std::string message_of(fmt::string_view format, fmt::format_args args) {
  std::string joined(format.begin(), format.end());
  std::ranges::replace(joined, '\n', ' ');
  const std::string text = fmt::vformat(format, args), flat = fmt::vformat(joined, args);
  std::string message;
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == flat[i]) continue;
    message += printable(std::string_view(text).substr(start, i - start)) + '\n';
    start = i + 1;
  }
  return message + printable(std::string_view(text).substr(start));
}

}  // namespace

Error::Error(fmt::string_view format, fmt::format_args args) : std::runtime_error(message_of(format, args)) {}

}  // namespace ridgeline
