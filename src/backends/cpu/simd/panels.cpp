#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/simd/product_routines.h"
#include "base/shape.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/panels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

constexpr int widest = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t line_floats = 16;

/// The sums, a row of the panel and an element of a fill the registers. More than 8 rows need too many
/// addresses.
constexpr int tallest(int vectors) { return vectors == widest ? 6 : 8; }

/// Each step of the depth prefetches one address, `pace` floats after the last.
struct Ahead {
  const float* next;
  int64_t pace;
};

template <int rows, int vectors>
HWY_NOINLINE void multiply_block(const PanelProduct& product, int64_t row, Ahead ahead) {
  constexpr int count = rows * vectors;
  const int64_t a_stride = product.a_stride;
  const int64_t c_stride = product.c_stride;
  const int64_t tail = product.columns - (vectors - 1) * width;
  const float* a = product.a + row * a_stride;
  const float* b = product.panel;
  V sums[count];
#pragma GCC unroll 4
  for (int v = 0; v < vectors; ++v) {
    const V bias = product.bias ? get_some(product.bias + v * width, v + 1 < vectors ? width : tail) : all(0);
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) sums[r * vectors + v] = bias;
  }
  for (const float* end = a + product.depth; a != end; ++a, b += vectors * width, ahead.next += ahead.pace) {
    __builtin_prefetch(ahead.next, 0, 2);
    V across[vectors];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) across[v] = get(b + v * width);
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      const V factor = all(a[r * a_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) {
        sums[r * vectors + v] = hn::MulAdd(factor, across[v], sums[r * vectors + v]);
      }
    }
  }
  if (product.addend != nullptr) {
    const float* addend = product.addend + row * c_stride;
#pragma GCC unroll 24
    for (int i = 0; i < count; ++i) {
      sums[i] +=
          get_some(addend + i / vectors * c_stride + i % vectors * width, (i + 1) % vectors ? width : tail);
    }
  }
  if (const Clamp clamp(product.activation); clamp.applies) {
#pragma GCC unroll 24
    for (int i = 0; i < count; ++i) sums[i] = clamp(sums[i]);
  }
  float* c = product.c + row * c_stride;
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) {
    put_some(c + i / vectors * c_stride + i % vectors * width, sums[i], (i + 1) % vectors ? width : tail);
  }
}

template <int vectors, int... heights>
void multiply_rows(const PanelProduct& product, std::integer_sequence<int, heights...> /*heights*/) {
  static constexpr std::array by_height{multiply_block<heights + 1, vectors>...};
  const int64_t blocks = ceil_div(product.rows, tallest(vectors));
  const int64_t shortest = product.rows / blocks, taller = product.rows % blocks;
  Ahead ahead{product.ahead, std::min(line_floats, ceil_div(product.ahead_floats, blocks * product.depth))};
  const bool own_pass = needs_own_pass(product.activation);
  for (int64_t block = 0, row = 0; block < blocks; ++block, ahead.next += ahead.pace * product.depth) {
    const int64_t rows = shortest + (block < taller ? 1 : 0);
    by_height[rows - 1](product, row, ahead);
    if (own_pass) {
      activate({product.c + row * product.c_stride, rows, product.columns, product.c_stride},
               product.activation);
    }
    row += rows;
  }
}

template <int vectors = widest>
void multiply(const PanelProduct& product) {
  if constexpr (vectors > 1) {
    if (product.columns <= (vectors - 1) * width) return multiply<vectors - 1>(product);
  }
  multiply_rows<vectors>(product, std::make_integer_sequence<int, tallest(vectors)>());
}

void scale_columns(float* to, const float* from, const float* factors, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; ++r, to += columns, from += columns) {
    for (int64_t c = 0; c < columns; c += width) {
      put_some(to + c, get_some(from + c, columns - c) * get_some(factors + c, columns - c), columns - c);
    }
  }
}

void scale_rows(float* to, const float* from, const float* factors, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; ++r, to += columns, from += columns) {
    for (int64_t c = 0; c < columns; c += width)
      put_some(to + c, get_some(from + c, columns - c) * all(factors[r]), columns - c);
  }
}

const PanelRoutines* routines() {
  static constexpr PanelRoutines table{width, widest, multiply<>, scale_columns, scale_rows};
  return &table;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(routines);

const PanelRoutines& panel_routines() { return *HWY_DYNAMIC_DISPATCH(routines)(); }

}  // namespace ridgeline::cpu
#endif
