#include "tuner/run.h"

#include <fmt/format.h>

#include "base/error.h"

namespace ridgeline {

std::span<const std::string_view> names_of(Ending) {
  static constexpr std::string_view names[] = {"unfinished", "searched", "budget", "interrupted",
                                               "worker_lost"};
  return names;
}

// The condition reads "1 sample" or "4 random samples".
int64_t Run::sample_count() const {
  const auto found = conditions.find("samples");
  return found == conditions.end() ? 0 : std::strtoll(found->second.c_str(), nullptr, 10);
}

bool Run::has_random_samples() const {
  const auto found = conditions.find("samples");
  return found != conditions.end() && found->second.find("random") != std::string::npos;
}

std::vector<std::string> check_resumable(const Run& last, const Run& next, std::string_view origin) {
  if (last.model != next.model) {
    throw UserError(
        "the study '{}' is for another model: '{}' as it was then, with other nodes or weights than this "
        "one. "
        "Give that model, or leave out --resume to start a new study",
        origin, last.model_path);
  }
  if (last.device_kind != next.device_kind) {
    throw UserError(
        "the study '{0}' is for the device {1}, and {2} cannot run its plans. Pass --device {1}, or leave "
        "out "
        "--resume to start a new study",
        origin, last.device_kind, next.device_kind);
  }
  std::map<std::string, std::pair<std::string, std::string>> both;
  for (const auto& [name, value] : last.conditions) both[name] = {value, "none"};
  for (const auto& [name, value] : next.conditions)
    both.try_emplace(name, "none", "").first->second.second = value;
  std::vector<std::string> differences;
  for (const auto& [name, values] : both) {
    if (values.first != values.second) {
      differences.push_back(fmt::format("{}: {} then, {} now", name, values.first, values.second));
    }
  }
  return differences;
}

}  // namespace ridgeline
