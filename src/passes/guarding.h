#pragma once

#include "passes/choose_quantised.h"

namespace ridgeline::passes {

/// The range guard's part in a lowering. It concerns the layers whose inputs have calibrated scales.
struct Guarding {
  /// Whether this lowering is of the wide path, on which those layers compute on floats.
  bool widens = false;
  /// The inputs whose values reach such a layer.
  std::vector<std::string> inputs;

  /// Finds `inputs`. If it `widens`, it takes those layers out of `choices`, and gives each the floats that
  /// its 8-bit weights stand for. The wide path therefore adds little to an engine's file.
  void apply(Graph& graph, std::map<ValueId, QuantisedChoice>& choices);
};

/// `route`, less what it asks of precisions.
Route wide_route(const Route& route);

/// Makes the FP32 constants of `wide` from the 16-bit copies that `narrow` has of them.
void share_16_bit_constants(Graph& wide, const Graph& narrow);

}  // namespace ridgeline::passes
