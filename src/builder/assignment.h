#pragma once

#include "builder/layer_costs.h"

namespace ridgeline {

/// Chooses at most one of each layer's entries, so as to save the most time with squared errors that sum to
/// at most that of `budget`. It gives the layers that are `spared`, and the `forms` of the others.
Findings assign_layers(const std::vector<LayerCost>& costs, double budget);

}  // namespace ridgeline
