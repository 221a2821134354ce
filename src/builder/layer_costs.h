#pragma once

#include <functional>

#include "builder/builder.h"

namespace ridgeline {

/// How a layer's arithmetic differs from what the route asks. The route's own is empty.
using Form = std::vector<std::pair<const Knob*, std::string_view>>;

/// What lowering one convolution, matmul or attention to one form costs and saves.
struct LayerCost {
  std::vector<std::string> sources;
  /// The `rel-l2` error that it causes alone, in the output that suffers most. Those of several layers add up
  /// about as squares do.
  double error = 0;
  /// Beside the route's fallback, with the conversions that are credited to the layer.
  double saved_ms = 0;
  Form form;
};

void add_form(Findings& findings, const LayerCost& layer);

/// Whether an error budget may give some of the route's matmuls static scales, though it asks for none.
bool may_choose_static(const Route& route, const DeviceInfo& device);

/// The `rel-l2` of the output that suffers most.
double relative_error(const std::vector<Tensor>& outputs, const std::vector<Tensor>& references);

/// The route's arithmetic with the default's kernels, which need no measuring, and a layer for each
/// convolution.
Route arithmetic_of(const Route& route);

/// Measures every layer that `route` lowers and no glob pins, on real engines and the inputs `samples`: in
/// the route's form, and then in each other that its time makes worth having. If the deadline leaves no time
/// for an engine each, layers of one shape are measured in groups. `findings` hold no choices.
std::vector<LayerCost> measure_layer_costs(Builder& builder, const Route& route, const Findings& findings,
                                           const std::vector<std::vector<Tensor>>& samples,
                                           const Pacing& pacing);

}  // namespace ridgeline
