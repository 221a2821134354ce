#pragma once

#include <vector>

#include <memory>
#include "ir/constant.h"
#include "ir/findings.h"

namespace ridgeline::passes {

/// Which channels each weight of a convolution, or of a matmul by one matrix, connects.
struct WeightMap {
  /// `groups` is 0 for a matmul.
  WeightMap(const Shape& shape, int64_t groups);

  int64_t inputs, outputs;
  /// How many weights one output sums.
  int64_t depth;

  /// Calls `visit(index, input channel, output channel)` for every weight, in row-major order.
  template <class Visit>
  void for_each(const Visit& visit) const {
    int64_t index = 0;
    if (groups_ == 0) {
      for (int64_t in = 0; in < inputs; ++in) {
        for (int64_t out = 0; out < outputs; ++out) visit(index++, in, out);
      }
      return;
    }
    const int64_t width = inputs / groups_, taps = depth / width;
    for (int64_t out = 0; out < outputs; ++out) {
      const int64_t first = out / (outputs / groups_) * width;
      for (int64_t in = first; in < first + width; ++in) {
        for (int64_t tap = 0; tap < taps; ++tap) visit(index++, in, out);
      }
    }
  }

 private:
  int64_t groups_;
};

struct WeightOptions {
  int64_t groups = 0;
  int64_t bits = 8;
  bool per_channel = true;
  /// For each input channel, or empty: what its weights are multiplied by first, and its mean value.
  std::vector<float> factors, means;
  /// i8 or f8.
  DType type = DType::i8;
  /// If they are given, each integer weight's error is made up for by the weights after it.
  std::shared_ptr<const InputMoments> moments;
};

/// Weights as levels, with one number of each kind for every output channel.
struct QuantisedWeights {
  Constant levels;
  /// What one level stands for.
  std::vector<float> steps;
  std::vector<double> level_sums;
  /// What rounding takes from the output when each input has its mean.
  std::vector<double> drifts;
  bool finite = true;
  /// Whether nothing was rounded. Weights that were quantised before keep their levels.
  bool exact = true;
};

/// The elements are loaded once for each id and options, so that later trials do not pay for them. Any
/// thread may call it.
QuantisedWeights quantise_weights(const Constant& weights, const WeightOptions& options);

}  // namespace ridgeline::passes
