#pragma once

#include "ops/op.h"

namespace ridgeline {

/// Elementwise work with the views, concatenations, gathers and reductions around it, as a composite. A
/// kernel computes each element of a result from the inputs, and stores nothing in between. The steps are:
///
///     Pointwise, Concat, and the four views    a Slice has fixed starts
///     Gather                                   of two of the composite's inputs
///     Reduce                                   a sum, mean, maximum or minimum of few elements
///     Norm, Softmax and Reduce along rows      see `row_axis`. A Norm has only a scale and a bias
///
/// Steps that are connected make a *section*, whose results have one shape. Sections share nothing but the
/// launch. A section's row-wise steps have one number of rows, and so do its results: each row of a result
/// comes from one row of each such step.
struct FusedLoop {
  static constexpr std::string_view name = "fused_loop";
  /// Among a step's inputs, one that is left out.
  static constexpr int64_t absent = 1 << 20;
  /// The most elements in a row, and in a reduction that is not along rows.
  static constexpr int64_t widest_row = 16384, longest_sum = 32;
};

bool is_fused_loop(const Op& op);

/// For a step that combines the elements of each row of an input of that rank: the first of a row's axes,
/// which are the last ones.
std::optional<size_t> row_axis(const Op& op, size_t rank);

}  // namespace ridgeline
