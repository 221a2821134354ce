#pragma once

#include <vector>

#include "runtime/plan.h"

namespace ridgeline {

/// The layers whose results could hide a fault, and which therefore report it (see Arguments::fault). All are
/// indices into the lowered graph's nodes or outputs, in order.
struct Watches {
  /// The layers whose indices arrive at run time. A bad one is the caller's error.
  std::vector<size_t> indexers;
  /// The layers that round to integers where the model has floats. A NaN that one meets cannot travel on, so
  /// the `tainted` outputs, which depend on these layers, are filled with NaN instead.
  std::vector<size_t> quantisers;
  std::vector<size_t> tainted;
};

Watches watches_of(const Graph& lowered, const Plan& plan);

}  // namespace ridgeline
