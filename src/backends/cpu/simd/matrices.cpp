#include "backends/cpu/simd/routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/matrices.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

/// Six rows of this many vectors of sums, with a row of b and an element of a, fill the registers.
constexpr int widest_panel = HWY_REGISTERS >= 32 ? 4 : 2;

/// The part of the product at `row` and `column`, summed in registers.
template <int rows, int vectors, class T>
HWY_NOINLINE void multiply_block(const Product<T>& product, int64_t row, int64_t column) {
  constexpr hn::Repartition<T, Floats> tag;
  constexpr int64_t step = hn::MaxLanes(tag);
  using Vector = hn::Vec<decltype(tag)>;
  const int64_t row_stride = product.a_row_stride;
  const int64_t depth_stride = product.a_depth_stride;
  const int64_t b_stride = product.b_stride;
  const T* a = product.a + row * row_stride;
  const T* b = product.b + column;
  Vector sums[rows * vectors];
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) sums[i] = hn::Zero(tag);
  for (int64_t left = product.depth; left > 0; --left, a += depth_stride, b += b_stride) {
    Vector across[vectors];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) across[v] = hn::LoadU(tag, b + v * step);
#pragma GCC unroll 6
    for (int r = 0; r < rows; ++r) {
      const Vector factor = hn::Set(tag, a[r * row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) {
        sums[r * vectors + v] = hn::MulAdd(factor, across[v], sums[r * vectors + v]);
      }
    }
  }
  const int64_t c_stride = product.c_stride;
  const bool accumulate = product.accumulate;
  T* c = product.c + row * c_stride + column;
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) {
    T* place = c + i / vectors * c_stride + i % vectors * step;
    hn::StoreU(accumulate ? hn::LoadU(tag, place) + sums[i] : sums[i], tag, place);
  }
}

template <int vectors, class T>
void multiply_from(const Product<T>& product, int64_t column) {
  constexpr int64_t panel = vectors * hn::MaxLanes(hn::Repartition<T, Floats>());
  for (; column + panel <= product.columns; column += panel) {
    int64_t row = 0;
    // Eight rows are quicker as four and four than as six and two.
    for (; row + 6 <= product.rows && row + 8 != product.rows; row += 6) {
      multiply_block<6, vectors>(product, row, column);
    }
    for (; row + 4 <= product.rows; row += 4) multiply_block<4, vectors>(product, row, column);
    for (; row + 2 <= product.rows; row += 2) multiply_block<2, vectors>(product, row, column);
    if (row < product.rows) multiply_block<1, vectors>(product, row, column);
  }
  if constexpr (vectors > 1) multiply_from<vectors / 2>(product, column);
}

template <class T>
void multiply(const Product<T>& product) {
  multiply_from<widest_panel>(product, 0);
}

void absorb(const SoftmaxBlock& given) {
  const SoftmaxBlock block = given;
  for (int64_t q = 0; q < block.queries; q += width) {
    float* scores = block.scores + q;
    const V before = get(block.largest + q);
    // A NaN that the maximum drops still reaches the total.
    V largest = before;
    for (int64_t k = 0; k < block.keys; ++k) largest = hn::Max(largest, get(scores + k * block.queries));
    put(block.largest + q, largest);
    const V shift = hn::IfThenZeroElse(largest == all(-infinity), largest);
    const V rescale = decay(before - shift);
    V total = all(0);
    for (int64_t k = 0; k < block.keys; ++k, scores += block.queries) {
      const V weight = decay(get(scores) - shift);
      put(scores, weight);
      total += weight;
    }
    put(block.total + q, hn::MulAdd(get(block.total + q), rescale, total));
    float* weighted = block.weighted + q;
    for (int64_t e = 0; e < block.width; ++e, weighted += block.queries)
      put(weighted, get(weighted) * rescale);
  }
}

void select(float* scores, const float* mask, int64_t count, float limit) {
  for (int64_t i = 0; i < count; i += width) {
    const V term = get(mask + i);
    put(scores + i, hn::IfThenElse(term <= all(limit), term, get(scores + i) + term));
  }
}

void scale_columns(float* matrix, const float* factors, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; ++r, matrix += columns) {
    for (int64_t c = 0; c < columns; c += width) put(matrix + c, get(matrix + c) * get(factors + c));
  }
}

const MatrixRoutines* routines() {
  static constexpr MatrixRoutines table{multiply<float>, multiply<double>, absorb, select, scale_columns};
  return &table;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(routines);

const MatrixRoutines& matrix_routines() { return *HWY_DYNAMIC_DISPATCH(routines)(); }

}  // namespace ridgeline::cpu
#endif
