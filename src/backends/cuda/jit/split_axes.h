#pragma once

#include "backends/cuda/jit/source.h"

namespace ridgeline::cuda {

/// A tensor seen as a matrix: some of its dimensions count the rows, and the others the columns.
struct SplitAxes {
  Shape shape;
  /// Each outermost first.
  Shape row_axes, column_axes;

  int64_t rows() const { return element_count(permuted(shape, row_axes)); }
  int64_t columns() const { return element_count(permuted(shape, column_axes)); }

  /// The offset of (`row`, `column`), which are names in the kernel, in an operand that broadcasts to
  /// `shape`.
  std::string offset(Source& source, const Operand& operand) const;
  /// The most elements along `axes` (the rows' or the columns') that lie evenly spaced in `operand`.
  int64_t run(const Operand& operand, const Shape& axes) const;
  /// The template arguments for reading or writing `count` of those; `count` divides the run.
  std::string access(const Operand& operand, const Shape& axes, int64_t count) const;
};

}  // namespace ridgeline::cuda
