#pragma once
// Quantised layers for which oneDNN has no fast kernel, restated as ones for which it has.

#include "backends/cpu/staging.h"

namespace ridgeline::cpu {

/// A convolution that computes another problem from the same memory, once the weights are arranged for it.
struct Rewrite {
  Problem problem;
  /// Tells this arrangement of the weights from others.
  std::string arrangement;
  std::function<Tensor(const Tensor&)> arrange;
};

/// The wasted multiplications grow with this.
inline constexpr int64_t most_merged_groups = 32;

/// oneDNN's 8-bit kernels want each group's channels to fill part of a vector. So each run of `count` groups
/// is joined into one, whose weights are 0 between them. Integer sums stay exact.
std::optional<Rewrite> with_merged_groups(const Problem& problem, int64_t count);
/// A matmul as the 1x1 convolution of one row of pixels. Without VNNI, oneDNN has no other kernel for it.
std::optional<Rewrite> as_convolution(const Problem& problem);

/// The original problem's kernel, given that of `rewrite.problem`.
KernelPointer rewritten(Rewrite rewrite, KernelPointer inner);

}  // namespace ridgeline::cpu
