#include "base/text.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

namespace ridgeline {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1] ? 1 : 0)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

bool glob_matches(std::string_view pattern, std::string_view text) {
  if (pattern.find_first_of("*?") == std::string_view::npos) return pattern == text;
  std::string escaped;
  for (const char letter : pattern) {
    if (letter == '[' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return ::fnmatch(escaped.c_str(), std::string(text).c_str(), 0) == 0;
}

std::string nearest_name(std::string_view word, const std::vector<std::string>& names) {
  const auto best =
      std::ranges::min_element(names, {}, [&](const std::string& name) { return edit_distance(word, name); });
  return best == names.end() ? "" : *best;
}

double real_from(std::string_view text) {
  double value = NAN;
  std::from_chars(text.begin(), text.end(), value);
  return value;
}

std::string printable(std::string_view text) {
  const auto byte = [&](size_t i) -> unsigned { return i < text.size() ? static_cast<uint8_t>(text[i]) : 0; };
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool punctuation = byte(i) == 0xe2 && byte(i + 1) >> 1 == 0x40 && byte(i + 2) >> 6 == 2;
    const unsigned code = punctuation ? 0x2000 | (byte(i + 1) & 1) << 6 | (byte(i + 2) & 0x3f) : 0;
    if (text[i] == '\n') {
      shown += "\\n";
    } else if (byte(i) < 0x20 || byte(i) == 0x7f) {
      shown += fmt::format("\\x{:02x}", byte(i));
    } else if (byte(i) == 0xc2 && byte(i + 1) >> 5 == 4) {
      shown += fmt::format("\\u{:04x}", byte(++i));
    } else if ((code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069)) {
      shown += fmt::format("\\u{:04x}", code);
      i += 2;
    } else {
      shown += text[i];
    }
  }
  return shown;
}

}  // namespace ridgeline
