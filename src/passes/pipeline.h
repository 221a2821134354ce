#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/device_info.h"
#include "ir/findings.h"
#include "ir/graph.h"
#include "knobs/route.h"

namespace ridgeline {

struct Lowered {
  /// Every value has its type and layout and is used, and every node has its unique name. Each node that is
  /// not a view is one layer, which needs one tactic.
  Graph graph;
  std::vector<KeptWide> kept_wide;
  /// The inputs whose values reach a layer with calibrated scales.
  std::vector<std::string> calibrated_inputs;
};

/// Is shown the graph after each pass, with the pass's name.
using PassWatcher = std::function<void(std::string_view pass, const Graph& graph)>;

/// Runs every graph pass on an imported graph. The same arguments always give the same result.
Lowered lower(Graph graph, const Route& route, const DeviceInfo& device, const Findings& findings = {},
              const PassWatcher& watcher = {});

/// The range guard's wide path for `narrow`, which the same arguments gave. It computes in FP32 where that
/// has calibrated scales or 16 bits, and from the weights as that has rounded them.
Graph lower_wide(Graph graph, const Route& route, const DeviceInfo& device, const Findings& findings,
                 const Graph& narrow);

}  // namespace ridgeline
