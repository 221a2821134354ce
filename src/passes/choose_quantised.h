#pragma once

#include <map>

#include "passes/quantised_layer.h"
#include "passes/target.h"
#include "passes/wide_report.h"

namespace ridgeline::passes {

/// The encoding of one of the model's own QuantizeLinear or DequantizeLinear nodes, if it is 8-bit and has
/// one constant scale.
std::optional<Encoding> own_quantise(const Graph& graph, const Node& node);
std::optional<Encoding> own_dequantise(const Graph& graph, const Node& node);

/// A layer that will run in 8 bits.
struct QuantisedChoice {
  Encoding input;
  std::optional<QuantisedWeights> weights;
  /// Whether samples gave `input` its scale, which the range guard then answers for.
  bool is_calibrated = false;
};

/// The layers that run in 8 bits, by their output: those that the model quantises itself, and those for which
/// the route asks and `scales` has an entry. It reports the others for which the route asks.
std::map<ValueId, QuantisedChoice> choose_quantised(const Graph& graph, const Target& target,
                                                    const std::vector<InputScale>& scales,
                                                    WideReport& report);

}  // namespace ridgeline::passes
