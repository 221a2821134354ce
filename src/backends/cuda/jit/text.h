#pragma once

#include <fmt/format.h>

#include <concepts>
#include <string>
#include <string_view>

// A kernel's source is generated again for each new shape, to find the code that is already loaded. These
// join strings and integers in a fraction of the time that formatting takes.

namespace ridgeline::cuda {

inline std::string_view piece_of(std::string_view piece) { return piece; }
inline std::string_view piece_of(const fmt::format_int& piece) { return {piece.data(), piece.size()}; }

template <class T>
auto spelled(const T& part) {
  if constexpr (std::integral<T>) {
    return fmt::format_int(static_cast<int64_t>(part));
  } else {
    return std::string_view(part);
  }
}

void append_pieces(std::string& to, std::initializer_list<std::string_view> pieces);

/// Each part is a string or an integer.
void append_text(std::string& to, const auto&... parts) { append_pieces(to, {piece_of(spelled(parts))...}); }

std::string text(const auto&... parts) {
  std::string joined;
  append_text(joined, parts...);
  return joined;
}

}  // namespace ridgeline::cuda
