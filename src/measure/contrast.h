#pragma once

#include <string>
#include <vector>

namespace ridgeline {

/// What another route does to the layers of an engine, judged by their times within whole runs. Shares are of
/// that engine's time.
struct Contrast {
  /// The share that is spent in the layers that the route changes.
  double stake = 0;
  /// What the layers that it has in their place take, as such a share.
  double cost = 0;
  /// The share that is saved by following the route only where it gains, after the conversions that this
  /// needs.
  double gain = 0;
  /// They match the ONNX nodes of those places. There are none if it gains everywhere, or nowhere.
  std::vector<std::string> globs;
};

}  // namespace ridgeline
