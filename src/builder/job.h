#pragma once

#include <string>
#include <vector>

#include "builder/testbed.h"
#include "runtime/heuristic.h"

namespace ridgeline {

/// Layers that have one problem and see the same knobs, and so take one tactic.
struct Job {
  Problem problem;
  /// The first of the layers. Its weights are the ones that candidates run on.
  const Node* node = nullptr;
  LayerConstants constants;
  /// Indices into `layer_nodes`.
  std::vector<size_t> layers;
  /// What its timings are cached under: the problem, and how strictly outputs are checked.
  std::string key;
  double tolerance = 0;
  /// A guess at the time that all of the layers take, good only for ranking jobs.
  double cost = 0;
};

/// The jobs of a lowered graph, costliest first. They point into `graph`.
std::vector<Job> jobs_of(const Graph& graph, const Route& route, DeviceKind device);

}  // namespace ridgeline
