#pragma once

#include <algorithm>
#include <functional>
#include <string>

#include "backends/cpu/simd/product_routines.h"
#include "base/shape.h"

namespace ridgeline::cpu {

/// Weights of this size stay in the second cache beside a layer's other operands.
inline constexpr int64_t second_cache_floats = 65536;

/// Into how many teams `threads` best split the columns of a product, in panels of `width`. A team's threads
/// split the rows. Those that split the rows each fetch all the weights, and those that split the columns
/// each prepare all of a, at the cost of `row_cost` multiplications for each element.
int64_t best_column_teams(int64_t rows, int64_t columns, int64_t width, int threads, double row_cost);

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
  /// The same, where it is row_of(k)[n * column_stride].
  void pack_rows(float* to, const std::function<const float*(int64_t)>& row_of, int64_t column_stride) const;

  /// The packed matrix `from`, with row k multiplied by factors[k].
  void scale(float* to, const float* from, const float* factors) const;

  /// `whole` for the panels from `begin` to `end`. Its `panel` is the packed matrix, its other pointers are
  /// at the first of those panels' columns, and its `columns` and `depth` are not read. It prefetches the
  /// rows that follow a's, or if the weights are too large to stay in the cache, each next panel. With
  /// `fetches_c` the rows are taken to come from memory, so the last panel prefetches them in any case.
  void multiply(const PanelProduct& whole, int64_t begin, int64_t end) const;

  /// The steps of `multiply`, in order: calls `body(block, top, panel)` for each part of the depth, which
  /// starts at row `top`, and each panel. The block is set to prefetch the next. Its `a` is still the
  /// whole's.
  void each_block(const PanelProduct& whole, int64_t begin, int64_t end, const auto& body) const {
    const int64_t padded_columns = round_up(columns_, routines_.vector_floats);
    PanelProduct block = whole;
    for (int64_t top = 0; top < depth_; top += part_) {
      block.depth = std::min(part_, depth_ - top);
      block.activation = top + part_ >= depth_ ? whole.activation : Finish{};
      for (int64_t panel = begin; panel < end; ++panel) {
        const int64_t column = (panel - begin) * width_;
        block.c = whole.c + column;
        block.panel = whole.panel + top * padded_columns + panel * width_ * block.depth;
        block.columns = columns_of(panel);
        block.bias = top == 0 && whole.bias != nullptr ? whole.bias + column : nullptr;
        block.addend = top > 0 ? block.c : whole.addend != nullptr ? whole.addend + column : nullptr;
        block.ahead_floats = block.depth * std::min(width_, padded_columns - panel * width_);
        block.ahead = block.panel + block.ahead_floats;
        body(block, top, panel);
      }
    }
  }

  /// Whether the whole matrix is small enough to stay in the cache, and so needs no prefetching.
  bool stay_cached() const { return floats() <= 16384; }
  /// The most rows in a part of the depth.
  int64_t part() const { return part_; }

  /// See `best_column_teams`.
  int64_t column_teams(int64_t rows, int threads) const;

 private:
  const PanelRoutines& routines_ = panel_routines();
  int64_t depth_, columns_, width_;
  /// The depth is taken in parts of this size, each with all its panels, so that a panel fits the cache.
  int64_t part_;
};

}  // namespace ridgeline::cpu
