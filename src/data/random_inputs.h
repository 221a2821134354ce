#pragma once

#include <vector>

#include "ir/graph.h"

namespace ridgeline {

/// How to make up values for one input.
struct RandomInput {
  /// `normal` has mean 0 and variance 1. `uniform` gives the integers from `least` to `most`. `mask` starts
  /// each row with ones, for at least half of it, and ends it with zeros, as a padded sequence's mask does.
  enum class Kind : uint8_t { normal, uniform, mask };
  TensorType type;
  Kind kind = Kind::normal;
  int64_t least = 0, most = 0;
};

/// For each of `graph`'s inputs, values that the graph can make sense of.
std::vector<RandomInput> plan_random_inputs(const Graph& graph, const InputShapes& shapes = {});

/// The same `seed` and `index` give the same tensors.
std::vector<Tensor> draw_inputs(const std::vector<RandomInput>& inputs, uint64_t seed, uint64_t index);

}  // namespace ridgeline
