#include "backends/cpu/products/panels.h"

#include <fmt/format.h>

#include <cmath>

namespace ridgeline::cpu {
namespace {

constexpr int64_t deepest_part = 512;
/// A fetch costs about as much as this many multiplications.
constexpr double fetch_cost = 16;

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
  pack_rows(to, [&](int64_t k) { return from + k * depth_stride; }, column_stride);
}

void Panels::pack_rows(float* to, const std::function<const float*(int64_t)>& row_of,
                       int64_t column_stride) const {
  for (int64_t top = 0; top < depth_; top += part_) {
    for (int64_t panel = 0; panel < count(); ++panel) {
      const int64_t columns = columns_of(panel), padded = padded_columns_of(panel);
      for (int64_t k = top; k < std::min(top + part_, depth_); ++k, to += padded) {
        const float* row = row_of(k) + first_column(panel) * column_stride;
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
  const int64_t a_floats = whole.rows * whole.a_stride;
  each_block(whole, begin, end, [&](PanelProduct block, int64_t top, int64_t panel) {
    block.a += top;
    block.fetches_c = whole.fetches_c && top == 0;
    if (stay_cached() || (whole.fetches_c && floats() <= second_cache_floats)) {
      block.ahead_floats = a_floats / (end - begin);
      block.ahead = whole.a + a_floats + (panel - begin) * block.ahead_floats;
    } else if (whole.fetches_c && panel + 1 == end && top + block.depth == depth_ &&
               a_floats <= 2 * second_cache_floats) {
      block.ahead_floats = a_floats;
      block.ahead = whole.a + a_floats;
    } else if (whole.rows == 1 && floats() <= 4 * second_cache_floats) {
      // One row reads as fast as the second cache can give, so prefetching from there only takes turns with
      // it.
      block.ahead_floats = 0;
    }
    routines_.multiply(block);
  });
}

int64_t Panels::column_teams(int64_t rows, int threads) const {
  return best_column_teams(rows, columns_, width_, threads, fetch_cost);
}

int64_t best_column_teams(int64_t rows, int64_t columns, int64_t width, int threads, double row_cost) {
  int64_t best = 1;
  double least = INFINITY;
  for (int64_t teams = 1; teams <= threads; ++teams) {
    if (threads % teams != 0) continue;
    const double own_rows = ceil_div(rows, threads / teams);
    const double own_columns = std::min(columns, ceil_div(ceil_div(columns, width), teams) * width);
    if (const double cost = own_rows * (own_columns + row_cost) + fetch_cost * own_columns; cost < least) {
      least = cost;
      best = teams;
    }
  }
  return best;
}

}  // namespace ridgeline::cpu
