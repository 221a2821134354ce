#pragma once

#include "runtime/state_pairs.h"

namespace ridgeline {

/// A state tensor that lies in a *buffer*: a further input, which steps write to. The buffer has the past's
/// shape, but for its *room* along `axis`. The past input then only gives the sizes, and the present output
/// has no elements: its size along `axis` is the new length.
struct InPlace {
  enum class Kind : uint8_t {
    appended,
    scattered,
    /// One branch computes it, and the other leaves it as it is, as with the keys of an encoder's output. It
    /// lies dense at the start of its buffer.
    kept
  };
  Kind kind = Kind::appended;
  /// The buffer's place among the inputs.
  size_t buffer = 0;
  /// That in which the layers read it, which may be narrower than the port's.
  DType type = DType::f32;
  size_t axis = 0;
  /// The room that each branch needs. There are none if the buffer has just the past's shape.
  Sizes needs;
};

/// Rewrites a lowered graph to update a pair in place. `room` is a symbol of no other use. If that cannot be
/// done, it gives nothing and leaves the graph as it was. New layers have no name.
std::optional<InPlace> update_in_place(Graph& graph, const PortPair& pair, const Size& room);

}  // namespace ridgeline
