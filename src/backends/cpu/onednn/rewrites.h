#pragma once
// Layers for which oneDNN has no fast kernel, restated as ones for which it has.

#include "backends/cpu/staging.h"

namespace ridgeline::cpu {

/// A convolution that computes another problem, once the weights or the input are arranged for it.
struct Rewrite {
  Problem problem;
  /// Tells this arrangement of the weights from others. It is empty if they stay as they are.
  std::string arrangement;
  std::function<Tensor(const Tensor&)> arrange;
  /// Set if the input is copied into a larger one of zeros, at this many bytes from its start.
  std::optional<int64_t> margin;
  /// The input's layout within that one.
  Layout padded;

  int64_t workspace_bytes() const { return margin ? problem.inputs[0]->bytes() + 256 : 0; }
};

/// The wasted multiplications grow with this.
inline constexpr int64_t most_merged_groups = 32;

/// oneDNN's 8-bit kernels want each group's channels to fill part of a vector. So each run of `count` groups
/// is joined into one, whose weights are 0 between them. Integer sums stay exact.
std::optional<Rewrite> with_merged_groups(const Problem& problem, int64_t count);
/// A matmul as the 1x1 convolution of one row of pixels. Without VNNI, oneDNN has no other kernel for it.
std::optional<Rewrite> as_convolution(const Problem& problem);

/// A convolution of floats, on a padded copy of its input. oneDNN's depthwise kernels refuse wide padding.
std::optional<Rewrite> with_padded_input(const Problem& problem);

/// `problem`'s kernel, given that of `rewrite.problem`.
KernelPointer rewritten(const Problem& problem, Rewrite rewrite, KernelPointer inner, int threads);

}  // namespace ridgeline::cpu
