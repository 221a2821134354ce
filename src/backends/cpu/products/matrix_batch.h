#pragma once

#include "backends/cpu/simd/routines.h"
#include "tactics/problem.h"

namespace ridgeline::cpu {

/// A matmul whose operands have any strides, as the fewest products of two matrices.
class MatrixBatch {
 public:
  /// Where a row's operands start, in elements.
  struct Offsets {
    int64_t a, b, residual;
  };

  /// `residual` is null, or its matrices lie as the row-major output's do.
  MatrixBatch(const Problem& problem, const Operand* residual);

  /// `row` is counted through the whole batch.
  Offsets offsets_of(int64_t row) const;

  /// Calls `body(row, count)` for runs of the rows from `begin` to `end`. Each has at most `most`, all of one
  /// matrix.
  void each_run(int64_t begin, int64_t end, int64_t most, const auto& body) const {
    for (int64_t row = begin, count = 0; row < end; row += count) {
      count = std::min({end - row, a.rows - row % a.rows, most});
      body(row, count);
    }
  }

  /// Of one product.
  Tile a, b;
  int64_t matrices = 1;

 private:
  struct Axis {
    int64_t size;
    Offsets strides;
  };
  /// The innermost first.
  std::vector<Axis> axes_;
};

}  // namespace ridgeline::cpu
