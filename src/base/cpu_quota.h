#pragma once

#include <filesystem>
#include <optional>

namespace ridgeline {

/// How many processors' time this process's control groups allow it, or nothing if they set no limit. It is
/// the least of the group's own quota and those above it. `root` holds proc and sys.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace ridgeline
