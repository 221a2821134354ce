#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <concepts>
#include <string>
#include <string_view>

// A kernel's source is generated again for each new shape, to find the code that is already loaded. These
// join strings and integers in a fraction of the time that formatting takes.

namespace ridgeline::cuda {

/// A literal, whose length the compiler knows.
template <size_t length>
struct Literal {
  const char* first;

  const char* data() const { return first; }
  static constexpr size_t size() { return length; }
};

template <class T>
auto spelled(const T& part) {
  if constexpr (std::integral<T>) {
    return fmt::format_int(static_cast<int64_t>(part));
  } else if constexpr (std::is_array_v<T>) {
    return Literal<std::extent_v<T> - 1>{part};
  } else {
    return std::string_view(part);
  }
}

/// Adds `count` characters to `to`, and gives the first of them.
char* lengthen(std::string& to, size_t count);

void append_spelled(std::string& to, const auto&... pieces) {
  char* next = lengthen(to, (pieces.size() + ...));
  ((next = std::copy_n(pieces.data(), pieces.size(), next)), ...);
}

/// Each part is a string or an integer.
void append_text(std::string& to, const auto&... parts) { append_spelled(to, spelled(parts)...); }

std::string text(const auto&... parts) {
  std::string joined;
  append_text(joined, parts...);
  return joined;
}

}  // namespace ridgeline::cuda
