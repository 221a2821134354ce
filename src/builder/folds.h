#pragma once

#include <cstddef>

// Scales flatter the samples that they were fitted to. So the samples are dealt into folds, a plan is fitted
// to all folds but one, and a sample is judged by the scales that left its fold out.

namespace ridgeline {

constexpr size_t fold_count = 4;
/// The one that the plans which users get leave out.
constexpr size_t held_out_fold = fold_count - 1;

constexpr size_t fold_of(size_t sample) { return sample % fold_count; }

}  // namespace ridgeline
