#pragma once

// With fixed sizes, what a model computes from its ranges is constant. These see through it with open ones.

#include "passes/match.h"

namespace ridgeline::passes {

/// Integers that rise evenly along each axis.
struct Ramp {
  Size first;
  Sizes steps;

  bool operator==(const Ramp&) const = default;
};

/// As `id` is broadcast to `shape`.
std::optional<Ramp> ramp_of(const Rewriter& graph, ValueId id, const Sizes& shape);
/// `a + factor * b`.
Ramp summed(Ramp a, const Size& factor, const Ramp& b);

/// A scalar, if the call compares ramps with the same outcome everywhere. Otherwise `no_value`.
ValueId settled_comparison(Rewriter& graph, const Call& call);
/// A view, if the node's indices are a ramp over neighbours. Otherwise `no_value`.
ValueId gather_as_slice(Rewriter& graph, const Node& node, const Gather& gather);

}  // namespace ridgeline::passes
