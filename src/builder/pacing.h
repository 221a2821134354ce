#pragma once

#include <chrono>
#include <functional>
#include <optional>

namespace ridgeline {

/// How long a plan may take, and who hears of it.
struct Pacing {
  /// Problems are measured costliest first. Those not reached by this time take the heuristic's tactic.
  std::optional<std::chrono::steady_clock::time_point> deadline;
  /// Called on the caller's thread with how many of the problems that need measuring are done. It is called
  /// again, with the same numbers, between the steps of a long one, so it may serve as a sign of life.
  std::function<void(size_t done, size_t total)> progress;

  bool expired() const { return deadline && std::chrono::steady_clock::now() >= *deadline; }
};

}  // namespace ridgeline
