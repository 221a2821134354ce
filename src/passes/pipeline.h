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
};

/// Is shown the graph after each pass, with the pass's name.
using PassWatcher = std::function<void(std::string_view pass, const Graph& graph)>;

/// Runs every graph pass on an imported graph. The same arguments always give the same result.
Lowered lower(Graph graph, const Route& route, const DeviceInfo& device, const Findings& findings = {},
              const PassWatcher& watcher = {});

}  // namespace ridgeline
