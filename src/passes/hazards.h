#pragma once

#include "ir/graph.h"

namespace ridgeline::passes {

/// Why a value may not be stored in a 16-bit type.
enum class Hazard : uint8_t {
  none,
  large_weights,
  small_weights,
  large_constant,
  small_constant,
  mask,
  from_integers,
  to_integers,
  to_sizes,
  sum,
  epsilon
};

/// For each value, what storing it as `narrow` would break, as far as the graph shows without data. A Conv,
/// MatMul or Attention whose output has a hazard must also compute wide. If ranges were `measured`, they tell
/// what comes of extreme weights, so the hazard ends at the layer that has them.
std::vector<Hazard> find_hazards(const Graph& graph, DType narrow, bool measured);

/// The reason, for users.
std::string explain(Hazard hazard, Precision narrow);

/// Whether `constant` has no finite element that would become infinite as `narrow`.
bool fits(const Constant& constant, DType narrow);
/// Whether `constant` is not all zeros, and has no element that would be a normal number as `narrow`.
bool vanishes(const Constant& constant, DType narrow);

}  // namespace ridgeline::passes
