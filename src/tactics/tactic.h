#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace ridgeline {

/// One implementation of a problem. With the problem it decides the kernel wholly: the route plays no part
/// in compiling. Plans and engines store it, so a setting keeps its meaning in every release.
struct Tactic {
  std::string provider;
  std::map<std::string, int64_t, std::less<>> settings;

  int64_t get(std::string_view name, int64_t fallback = 0) const;

  /// "cudnn:engine=3,k2=1", or the provider's name alone if there are no settings.
  std::string id() const;
  /// Text that is no id is a UserError.
  static Tactic from_id(std::string_view id);

  bool operator==(const Tactic&) const = default;
};

}  // namespace ridgeline
