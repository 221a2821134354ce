#pragma once

#include <vector>

#include "runtime/ordering.h"

namespace ridgeline {

/// A run of the arena: a workspace, or a value with those that overwrite it in place.
struct ArenaBuffer {
  int64_t bytes = 0;
  /// The steps that first write its parts. One of the graph's inputs has none.
  std::vector<size_t> births;
  StreamSteps last_uses = no_steps;
  /// It is a port's, so it must outlast the run.
  bool kept = false;
  int64_t offset = 0;

  int64_t end() const { return offset + bytes; }
};

/// Sets their offsets. `reuse` is a value of the knob `memory_reuse`.
void place_buffers(std::vector<ArenaBuffer>& buffers, const Ordering& ordering, std::string_view reuse);

/// For each buffer, some of those before it in the list. If it lies above those, it lies above every earlier
/// one that may be in use while it is.
std::vector<std::vector<size_t>> buffers_below(std::vector<ArenaBuffer>& buffers, const Ordering& ordering);

}  // namespace ridgeline
