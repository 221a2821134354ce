#pragma once

#include "ir/graph.h"
#include "ridgeline/state.h"

namespace ridgeline {

/// An input and the output that follows it, by their places among a graph's ports.
struct PortPair {
  size_t input = 0, output = 0;
};

/// Those that a lowered graph's names and structure show, in any order.
std::vector<PortPair> find_state_pairs(const Graph& graph);

/// Those that are `given`, or if none are, those that are found. They are in the order of the inputs. It is a
/// UserError if there are none, or if a given one does not fit.
std::vector<PortPair> state_pairs(const Graph& graph, const std::vector<api::StatePair>& given);

}  // namespace ridgeline
