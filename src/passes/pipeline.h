#pragma once

#include <string>
#include <vector>

#include "base/device_info.h"
#include "ir/graph.h"
#include "knobs/route.h"

namespace ridgeline {

/// ONNX nodes that stay wider than the route's precision asks.
struct KeptWide {
  std::vector<std::string> sources;
  std::string reason;
};

struct Lowered {
  /// Every value has its type and layout and is used, and every node has its unique name. Each node that is
  /// not a view is one layer, which needs one tactic.
  Graph graph;
  std::vector<KeptWide> kept_wide;
};

/// Runs every graph pass on an imported graph. The same arguments always give the same result.
/// `fragile` is what samples showed that FP16 would break (see fragile.h).
Lowered lower(Graph graph, const Route& route, const DeviceInfo& device,
              const std::vector<KeptWide>& fragile = {});

}  // namespace ridgeline
