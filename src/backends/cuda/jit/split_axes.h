#pragma once

#include "backends/cuda/jit/source.h"

namespace ridgeline::cuda {

/// A tensor seen as a matrix: some of its dimensions count the rows, and the others the columns.
struct SplitAxes {
  Extents sizes;
  /// Each outermost first.
  Shape row_axes, column_axes;

  Extent rows() const { return count_along(row_axes); }
  Extent columns() const { return count_along(column_axes); }

  /// Where an operand that broadcasts to `sizes` has its rows and its columns, each merged as far as they go.
  struct Places {
    struct Part {
      Extents sizes, strides;

      /// The most elements that lie evenly spaced.
      Extent run() const { return sizes.empty() ? 1 : sizes.back(); }
    };
    const Operand& operand;
    Part rows, columns;

    /// The offset of (`row`, `column`), which are names in the kernel.
    std::string offset(Source& source) const;
    /// As Source::access, for `count` neighbouring columns or rows of `pointer`. `count` divides their run.
    std::string access(Source& source, std::string_view call, std::string_view pointer, bool along_columns,
                       int64_t count, std::string_view values) const;
  };
  Places places_of(const Operand& operand) const;

 private:
  Extent count_along(const Shape& axes) const;
};

}  // namespace ridgeline::cuda
