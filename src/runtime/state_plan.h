#pragma once

#include "runtime/engine.h"
#include "runtime/in_place.h"

namespace ridgeline {

/// How an engine steps through sequences. It is immutable, and all states with the same pairs share it.
struct StatePlan {
  struct Slot : PortPair {
    std::optional<InPlace> in_place;
    /// The axis along which it grows or is scattered into, if that is known.
    std::optional<size_t> axis;
    bool grows = false;
    size_t batch_axis = 0;
  };

  /// An engine that keeps its model is a UserError.
  StatePlan(const Engine& original, const std::vector<api::StatePair>& pairs);

  const Graph& graph() const { return engine->executables().back()->graph(); }

  /// The original, with the caches in place. It shares the weights.
  std::shared_ptr<Engine> engine;
  std::vector<Slot> slots;
  std::vector<api::StateTensor> tensors;
  /// The input by which a merged decoder is told whether there is a past.
  std::optional<size_t> has_past;
  /// The ports that are left to the caller, and their places among the engine's.
  std::vector<api::Port> inputs, outputs;
  std::vector<size_t> input_places, output_places;
};

}  // namespace ridgeline
