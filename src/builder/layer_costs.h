#pragma once

#include <functional>

#include "builder/builder.h"

namespace ridgeline {

/// What lowering one convolution, matmul or attention to the route's precision costs and saves.
struct LayerCost {
  std::vector<std::string> sources;
  /// The `rel-l2` error that it causes alone, in the output that suffers most. Those of several layers add up
  /// about as squares do.
  double error = 0;
  /// Beside the route's fallback, with the conversions that are credited to the layer.
  double saved_ms = 0;
};

/// The `rel-l2` of the output that suffers most.
double relative_error(const std::vector<Tensor>& outputs, const std::vector<Tensor>& references);

/// The route's arithmetic with the default's kernels, which need no measuring, and a layer for each
/// convolution.
Route arithmetic_of(const Route& route);

/// Measures every layer that `route` lowers and no glob pins, on real engines and the inputs `samples`. If
/// the deadline leaves no time for an engine each, layers of one shape are measured in groups. `findings`
/// spare no layer.
std::vector<LayerCost> measure_layer_costs(Builder& builder, const Route& route, const Findings& findings,
                                           const std::vector<std::vector<Tensor>>& samples,
                                           const Pacing& pacing);

/// The layers to leave out: those that save no time, and those that do not fit in `budget` when the others
/// are taken in the order of time saved for squared error.
std::vector<KeptWide> spare_layers(const std::vector<LayerCost>& costs, double budget);

}  // namespace ridgeline
