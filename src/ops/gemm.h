#pragma once

#include <algorithm>
#include <array>

#include "ops/elements.h"
#include "ops/rules.h"

// The plain matrix products behind convolution, matmul and attention.

namespace ridgeline::ops {

template <class T>
T dot(const T* a, const T* b, int64_t count) {
  std::array<T, 4> sums{};  // Independent, so that each addition need not wait for the last.
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int64_t lane = 0; lane < 4; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// A Conv or MatMul as a batch of matrix products, each element the dot product of a row and a column. A
/// `Factors` has `batches`, `rows`, `columns` and `depth`, and `read_row` and `read_column`. A null `wanted`
/// asks for all.
template <class T, class Factors>
Tensor multiply(const Factors& factors, const Shape& shape, const Indices* wanted) {
  const int64_t rows = factors.rows, columns = factors.columns, depth = factors.depth;
  Tensor sums(wide_type<T>, wanted ? Shape{std::ssize(*wanted)} : shape);
  T* out = sums.elements<T>().data();
  const int64_t panel_width = wanted ? 1 : std::min<int64_t>(columns, 32);
  std::vector<T> row(depth);
  std::vector<T> panel(panel_width * depth);
  if (wanted) {
    for (const int64_t index : *wanted) {
      factors.read_row(index / columns / rows, index / columns % rows, row);
      factors.read_column(index / columns / rows, index % columns, panel);
      *out++ = dot(row.data(), panel.data(), depth);
    }
    return sums;
  }
  for (int64_t batch = 0; batch < factors.batches; ++batch) {
    for (int64_t left = 0; left < columns; left += panel_width) {
      const int64_t width = std::min(panel_width, columns - left);
      for (int64_t j = 0; j < width; ++j) {
        factors.read_column(batch, left + j, std::span(panel).subspan(j * depth, depth));
      }
      for (int64_t i = 0; i < rows; ++i) {
        factors.read_row(batch, i, row);
        T* to = out + (batch * rows + i) * columns + left;
        for (int64_t j = 0; j < width; ++j) to[j] = dot(row.data(), panel.data() + j * depth, depth);
      }
    }
  }
  return sums;
}

}  // namespace ridgeline::ops
