#pragma once

#include "backends/cpu/staging.h"

// oneDNN's 8-bit kernels want each group's channels to fill part of a vector. Narrower groups are joined into
// one, whose weights are 0 between them. Integer sums stay exact.

namespace ridgeline::cpu {

/// The wasted multiplications grow with this.
inline constexpr int64_t most_merged_groups = 32;

/// `problem` with each run of `count` groups made one. Nothing unless it is a quantised convolution with
/// constant weights, whose groups `count` divides.
std::optional<Problem> with_merged_groups(const Problem& problem, int64_t count);

/// A kernel for `problem` out of `inner`, which computes `with_merged_groups(problem, count)`.
KernelPointer merging_groups(const Problem& problem, int64_t count, KernelPointer inner);

}  // namespace ridgeline::cpu
