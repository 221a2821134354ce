#pragma once

#include <cstddef>

// Scales flatter the samples that they were fitted to. So the samples are dealt into folds, and a sample is
// judged by the scales that left its fold out. The plans that users get have the scales of all the samples.

namespace ridgeline {

constexpr size_t fold_count = 4;
/// The one that has no say in which layers are lowered, and that is judged where only one is.
constexpr size_t held_out_fold = fold_count - 1;
/// Stands for the fold to leave out where none is.
constexpr size_t no_fold = fold_count;

constexpr size_t fold_of(size_t sample) { return sample % fold_count; }

}  // namespace ridgeline
