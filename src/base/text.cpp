#include "base/text.h"

#include <fnmatch.h>

#include <algorithm>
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

}  // namespace ridgeline
