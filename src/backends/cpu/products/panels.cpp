#include "backends/cpu/products/panels.h"

#include <fmt/format.h>

namespace ridgeline::cpu {
namespace {

constexpr int64_t deepest_part = 512;
constexpr int64_t cached_floats = 16384;

/// The size of the fewest equal parts of `whole` that are each at most `most`.
int64_t even_part(int64_t whole, int64_t most) { return ceil_div(whole, ceil_div(whole, most)); }

}  // namespace

Panels::Panels(int64_t depth, int64_t columns)
    : depth_(depth),
      columns_(columns),
      width_(routines_.vector_floats *
             even_part(ceil_div(columns, routines_.vector_floats), routines_.panel_vectors)),
      part_(even_part(depth, deepest_part)) {}

std::string Panels::name() const {
  return fmt::format("{}x{} in panels of {}x{} by {}", depth_, columns_, part_, width_,
                     routines_.vector_floats);
}

void Panels::pack(float* to, const float* from, int64_t depth_stride, int64_t column_stride) const {
  for (int64_t top = 0; top < depth_; top += part_) {
    for (int64_t panel = 0; panel < count(); ++panel) {
      const int64_t columns = columns_of(panel);
      for (int64_t k = top; k < std::min(top + part_, depth_); ++k, to += padded_columns_of(panel)) {
        const float* row = from + k * depth_stride + first_column(panel) * column_stride;
        for (int64_t n = 0; n < columns; ++n) to[n] = row[n * column_stride];
      }
    }
  }
}

void Panels::scale(float* to, const float* from, const float* factors) const {
  for (int64_t top = 0, done = 0; top < depth_; top += part_) {
    const int64_t rows = std::min(part_, depth_ - top);
    for (int64_t panel = 0; panel < count(); done += rows * padded_columns_of(panel++)) {
      routines_.scale_rows(to + done, from + done, factors + top, rows, padded_columns_of(panel));
    }
  }
}

void Panels::multiply(const PanelProduct& whole, int64_t begin, int64_t end) const {
  const int64_t padded_columns = floats() / depth_;
  PanelProduct part = whole;
  for (int64_t top = 0; top < depth_; top += part_) {
    part.a = whole.a + top;
    part.depth = std::min(part_, depth_ - top);
    part.activation = top + part_ >= depth_ ? whole.activation : Finish{};
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t column = (panel - begin) * width_;
      part.c = whole.c + column;
      part.panel = whole.panel + top * padded_columns + panel * width_ * part.depth;
      part.columns = columns_of(panel);
      part.bias = top == 0 && whole.bias != nullptr ? whole.bias + column : nullptr;
      part.addend = top > 0 ? part.c : whole.addend != nullptr ? whole.addend + column : nullptr;
      if (floats() <= cached_floats) {
        part.ahead_floats = whole.rows * whole.a_stride / (end - begin);
        part.ahead = whole.a + whole.rows * whole.a_stride + (panel - begin) * part.ahead_floats;
      } else {
        part.ahead_floats = part.depth * padded_columns_of(panel);
        part.ahead = part.panel + part.ahead_floats;
      }
      routines_.multiply(part);
    }
  }
}

}  // namespace ridgeline::cpu
