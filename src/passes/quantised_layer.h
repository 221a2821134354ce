#pragma once

#include "ir/graph.h"
#include "passes/quantise_weights.h"

namespace ridgeline::passes {

/// How floats are held in 8 bits: level q of channel c stands for (q - zero) * step * factors[c].
struct Encoding {
  DType type = DType::u8;
  float step = 1;
  int zero = 0;
  /// Empty if all are 1.
  std::vector<float> factors;

  double step_of(int64_t channel) const { return factors.empty() ? step : double{step} * factors[channel]; }
  bool operator==(const Encoding&) const = default;
};

/// The zero of an InputScale whose range is symmetric. A GPU holds those levels as i8, less this.
inline constexpr int middle_level = 128;

/// A value that holds levels.
struct Levels {
  ValueId id;
  Encoding encoding;
};

/// The constant weights of a Conv, or of a MatMul by one matrix, if it has such and no bias but a constant.
/// Nothing for all other nodes, which cannot be quantised.
std::optional<Constant> quantisable_weights(const Graph& graph, const Node& node);
/// As WeightMap takes them.
int64_t groups_of(const Node& layer);
/// The axis of the channels in `shape`, which is that of the layer's input or output.
int64_t channel_axis(const Node& layer, const Sizes& shape);
bool has_padding(const Node& layer);
/// Whether a GPU's own tensor core kernels take the shapes of this Conv or MatMul by one matrix.
bool suits_tensor_cores(const Graph& graph, const Node& layer);
/// Whether the layer can add a residual that is held in 8 bits.
bool takes_8_bit_residual(const Graph& graph, const Node& layer);

/// `layer` in its quantised form, with the constants that this takes added to `graph`. It keeps its own
/// residual unless it is given `residual`. If `output` is given it writes that, and else its own float.
Node quantised_layer(Graph& graph, Node layer, const Levels& input, const QuantisedWeights& weights,
                     int64_t weight_bits, const Levels* residual, const Levels* output);

}  // namespace ridgeline::passes
