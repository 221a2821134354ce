#pragma once

#include <algorithm>
#include <string>

#include "backends/cpu/simd/product_routines.h"
#include "base/shape.h"

namespace ridgeline::cpu {

/// How a constant matrix is packed: in panels of a few vectors' width, so that a product reads it front to
/// back.
class Panels {
 public:
  Panels(int64_t depth, int64_t columns);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int64_t count() const { return ceil_div(columns_, width_); }
  /// That of every panel but the last, which may be narrower.
  int64_t width() const { return width_; }
  int64_t first_column(int64_t panel) const { return std::min(panel * width_, columns_); }
  int64_t columns_of(int64_t panel) const { return first_column(panel + 1) - first_column(panel); }
  /// The floats that a row of that panel takes, and those that the whole matrix does.
  int64_t padded_columns_of(int64_t panel) const {
    return round_up(columns_of(panel), routines_.vector_floats);
  }
  int64_t floats() const { return depth_ * round_up(columns_, routines_.vector_floats); }

  /// For Kernel::packing.
  std::string name() const;
  /// `to` holds zeros, and element (k, n) is from[k * depth_stride + n * column_stride].
  void pack(float* to, const float* from, int64_t depth_stride, int64_t column_stride) const;

  /// The packed matrix `from`, with row k multiplied by factors[k].
  void scale(float* to, const float* from, const float* factors) const;

  /// `whole` for the panels from `begin` to `end`. Its `panel` is the packed matrix, its other pointers are
  /// at the first of those panels' columns, and its `columns` and `depth` are not read. It prefetches the
  /// rows that follow a's, or if the weights are too large to stay in the cache, each next panel.
  void multiply(const PanelProduct& whole, int64_t begin, int64_t end) const;

 private:
  const PanelRoutines& routines_ = panel_routines();
  int64_t depth_, columns_, width_;
  /// The depth is taken in parts of this size, each with all its panels, so that a panel fits the cache.
  int64_t part_;
};

}  // namespace ridgeline::cpu
