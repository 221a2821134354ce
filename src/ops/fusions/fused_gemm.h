#pragma once

#include "ops/op.h"

namespace ridgeline {

/// A MatMul, PackedMatMul or Conv with the work before and after it, as a composite whose main step it is.
///
/// The steps before that are its *prologue*: one section of a FusedLoop, which gives a matmul's first input.
/// Results that come from there are the last ones.
///
/// The steps after it are its *branches*. They see its sums as a matrix with a column for each channel, and
/// each computes one result from a run of those columns, with elementwise steps and any other operands. A
/// *paired* branch reads each even column together with the next, as SwiGLU and rotary embeddings do once the
/// weights' columns have been so ordered. The sums reach a branch through one or two *taps*:
///
///     Slice        of the columns: all of the run, or every other. A Conv's channels are first moved last
///     Reshape      to the dimensions that the rows stand for, and then those that the columns do
///     Transpose    to the order of the result's dimensions
///
/// A result may be the Concat of *parts*, which each have the taps' shape. Two branches have the same run or
/// none of it in common. If there are several runs, each has a multiple of 8 columns.
struct FusedGemm {
  static constexpr std::string_view name = "fused_gemm";
  /// The inputs before this one stand where a Conv's do.
  static constexpr size_t first_operand = Conv::input_zero + 1;

  struct Tap {
    /// Its Transpose.
    int64_t step;
    bool odd;
  };
  struct Branch {
    size_t output;
    int64_t first_column, columns;
    bool paired;
    std::vector<Tap> taps;
    /// The steps that give the result, side by side along `axis` if there are several.
    std::vector<int64_t> parts;
    int64_t axis = 0;
    /// The result's axes that the rows and the columns stand for, outermost first.
    Shape row_axes, column_axes;
  };

  bool has_prologue = false;
  /// With none, the main step gives the first result.
  std::vector<Branch> branches;

  /// Nothing unless `op` is such a composite.
  static std::optional<FusedGemm> of(const Op& op);
  bool is_paired() const;
};

}  // namespace ridgeline
