#pragma once

#include "backends/cuda/jit/extents.h"
#include "backends/cuda/jit/recipe.h"

namespace ridgeline::cuda {

/// A MatMul, a PackedMatMul, or a 1x1 Conv with its channels last, as a batch of y[M x N] = a[M x K] b[K x N]
/// with a row-major y. Its inputs are in MatMul's order.
struct Gemm {
  /// The stride of a dimension of size 1 is whichever makes the matrix row-major and dense.
  struct Strides {
    int64_t batch = 0, row = 0, column = 0;
  };
  int64_t batch = 1, m = 1, n = 1, k = 1;
  Strides a, b;
  /// Whether m changes from call to call.
  bool open_rows = false;
  /// The distance between a's rows, if they are one run of dense rows.
  std::optional<Extent> row_stride;
  /// Whether there is a residual, and it lies as y does.
  bool residual_like_output = false;

  /// Nothing if `problem` is no such product.
  static std::optional<Gemm> of(const Problem& problem);
  /// Nothing either if it reads or writes integers or levels, or has packed weights.
  static std::optional<Gemm> of_floats(const Problem& problem);

  /// Makes b, if it is one constant matrix, N x K or K x N in memory, and notes what that takes in
  /// `packings`.
  void arrange_weights(const Problem& problem, bool k_innermost, Packings& packings);
};

}  // namespace ridgeline::cuda
