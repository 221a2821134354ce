#pragma once

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/onednn/recipe.h"

namespace ridgeline::cpu {

/// Whether oneDNN must leave this activation to us, because its own would turn a NaN into a number.
bool would_lose_nan(const Problem& problem, const Activation& activation);

/// What follows a primitive so that no NaN is lost: the epilogue that was left to us, or a look at the
/// input of a softmax, or where the output is quantised at the one input that can hold a NaN.
class NanKeeper {
 public:
  NanKeeper(const Recipe& recipe, int threads);

  int launch_count() const { return activation_ || residual_ || scores_ ? 1 : 0; }
  void run(const Arguments& arguments) const;

 private:
  void spoil_rows(const Arguments& arguments) const;

  std::optional<Elementwise> activation_;
  std::optional<TensorType> residual_;
  /// A softmax's, as rows.
  std::optional<TensorType> scores_;
  int threads_;
};

}  // namespace ridgeline::cpu
