#include "tactics/tactic.h"

#include <fmt/format.h>

#include <charconv>
#include <ranges>

#include "base/error.h"

namespace ridgeline {

int64_t Tactic::get(std::string_view name, int64_t fallback) const {
  const auto found = settings.find(name);
  return found == settings.end() ? fallback : found->second;
}

std::string Tactic::id() const {
  std::string text = provider;
  for (const auto& [name, value] : settings) {
    text += fmt::format("{}{}={}", text.size() == provider.size() ? ':' : ',', name, value);
  }
  return text;
}

Tactic Tactic::from_id(std::string_view id) {
  const size_t colon = id.find(':');
  Tactic tactic{std::string(id.substr(0, colon))};
  if (colon == std::string_view::npos) return tactic;
  for (const auto part : std::views::split(id.substr(colon + 1), ',')) {
    const std::string_view setting(part.begin(), part.end());
    const size_t equals = setting.find('=');
    const std::string_view digits = equals == std::string_view::npos ? "" : setting.substr(equals + 1);
    int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc() || end != digits.end()) {
      throw UserError("'{}' is no tactic: '{}' is not NAME=INTEGER. 'ridgeline tactics' lists them", id,
                      setting);
    }
    tactic.settings[std::string(setting.substr(0, equals))] = value;
  }
  return tactic;
}

}  // namespace ridgeline
