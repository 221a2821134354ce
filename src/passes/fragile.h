#pragma once

#include <vector>

#include "passes/pipeline.h"

namespace ridgeline {

/// The finite elements that one value took over some samples.
struct Range {
  /// The largest magnitude.
  double peak = 0;
  /// The least of the samples' own peaks, among those that are not 0.
  double lowest_peak = 0;
  double sum_of_squares = 0;
  int64_t count = 0;

  void merge(const Range& other);
  /// The root of the mean square.
  double typical() const;
};

/// The layers that FP16 would break, by their ONNX nodes, each with the reason and the value seen. `graph` is
/// lowered at the model's own precision. `ranges` has an entry for each of its values; a view whose entry is
/// empty has its storage's range.
std::vector<KeptWide> find_fragile(const Graph& graph, const std::vector<Range>& ranges);

}  // namespace ridgeline
