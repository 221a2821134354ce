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

/// Each step of the depth prefetches `fetches` lines, from `pace` floats after those of the last.
struct Ahead {
  const float* next;
  int64_t pace;
};

using Segments = std::span<const Segment>;

/// Adds the addend to a block of sums, clamps them and stores them. The last vector has `tail` floats.
template <int rows, int vectors>
HWY_INLINE void store_block(const PanelProduct& product, V (&sums)[rows * vectors], int64_t corner,
                            int64_t tail) {
  constexpr int count = rows * vectors;
  const int64_t c_stride = product.c_stride;
  if (product.addend != nullptr) {
    const float* addend = product.addend + corner;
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
  float* c = product.c + corner;
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) {
    put_some(c + i / vectors * c_stride + i % vectors * width, sums[i], (i + 1) % vectors ? width : tail);
  }
}

template <int rows, int vectors, int fetches>
HWY_NOINLINE void multiply_block(const PanelProduct& product, Segments segments, int64_t row, Ahead ahead) {
  const int64_t a_stride = product.a_stride;
  const int64_t tail = product.columns - (vectors - 1) * width;
  const int64_t b_stride = product.panel_stride != 0 ? product.panel_stride : vectors * width;
  V sums[rows * vectors];
#pragma GCC unroll 4
  for (int v = 0; v < vectors; ++v) {
    const V bias = product.bias ? get_some(product.bias + v * width, v + 1 < vectors ? width : tail) : all(0);
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) sums[r * vectors + v] = bias;
  }
  if (product.fetches_c) {
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; ++i) {
      const int64_t place = (row + i / vectors) * product.c_stride + i % vectors * width;
      __builtin_prefetch(product.c + place, 1, 3);
      if (product.addend != nullptr) __builtin_prefetch(product.addend + place, 0, 3);
    }
  }
  for (const Segment& segment : segments) {
    const float* a = product.a + row * a_stride + segment.offset;
    const float* b = product.panel + segment.first * b_stride;
    for (const float* end = a + segment.depth; a != end; ++a, b += b_stride, ahead.next += ahead.pace) {
#pragma GCC unroll 4
      for (int i = 0; i < fetches; ++i) __builtin_prefetch(ahead.next + i * line_floats, 0, 2);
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
  }
  store_block<rows, vectors>(product, sums, row * product.c_stride, tail);
}

Segments segments_of(const PanelProduct& product, const Segment& whole) {
  return product.segments.empty() ? Segments(&whole, 1) : product.segments;
}

template <int vectors, int fetches, int... heights>
void multiply_rows(const PanelProduct& product, std::integer_sequence<int, heights...> /*heights*/) {
  static constexpr std::array by_height{multiply_block<heights + 1, vectors, fetches>...};
  const int64_t blocks = ceil_div(product.rows, tallest(vectors));
  const int64_t shortest = product.rows / blocks, taller = product.rows % blocks;
  const int64_t steps = std::max<int64_t>(blocks * product.depth, 1);
  Ahead ahead{product.ahead, std::min(fetches * line_floats, ceil_div(product.ahead_floats, steps))};
  const Segment whole{0, 0, product.depth};
  const Segments segments = segments_of(product, whole);
  const bool own_pass = needs_own_pass(product.activation);
  for (int64_t block = 0, row = 0; block < blocks; ++block, ahead.next += ahead.pace * product.depth) {
    const int64_t rows = shortest + (block < taller ? 1 : 0);
    by_height[rows - 1](product, segments, row, ahead);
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
  constexpr auto heights = std::make_integer_sequence<int, tallest(vectors)>();
  // Few rows pass over a panel in fewer steps than the next one has lines.
  if constexpr (vectors * width == 4 * line_floats) {
    if (product.rows <= 3 * tallest(vectors) && product.ahead_floats > product.depth * line_floats)
      return multiply_rows<vectors, vectors>(product, heights);
  }
  multiply_rows<vectors, 1>(product, heights);
}

template <int rows>
HWY_INLINE void multiply_column(const PanelProduct& product, Segments segments, int64_t row, int64_t column) {
  V sums[rows];
#pragma GCC unroll 4
  for (int r = 0; r < rows; ++r) sums[r] = all(0);
  for (const Segment& segment : segments) {
    const float* a = product.a + row * product.a_stride + segment.offset;
    const float* b = product.panel + column * product.panel_stride + segment.first;
    for (int64_t k = 0; k < segment.depth; k += width) {
      const V along = get_some(b + k, segment.depth - k);
#pragma GCC unroll 4
      for (int r = 0; r < rows; ++r)
        sums[r] = hn::MulAdd(get_some(a + r * product.a_stride + k, segment.depth - k), along, sums[r]);
    }
  }
  const Clamp clamp(product.activation);
  const float bias = product.bias != nullptr ? product.bias[column] : 0;
#pragma GCC unroll 4
  for (int r = 0; r < rows; ++r) {
    const int64_t place = (row + r) * product.c_stride + column;
    const float sum =
        hn::ReduceSum(floats, sums[r]) + bias + (product.addend != nullptr ? product.addend[place] : 0);
    product.c[place] = clamp.applies ? hn::GetLane(clamp(all(sum))) : sum;
  }
}

void activate_all(const PanelProduct& product) {
  if (needs_own_pass(product.activation))
    activate({product.c, product.rows, product.columns, product.c_stride}, product.activation);
}

void multiply_columns(const PanelProduct& given) {
  const PanelProduct product = given;
  const Segment whole{0, 0, product.depth};
  const Segments segments = segments_of(product, whole);
  for (int64_t row = 0; row < product.rows;) {
    const bool several = row + 4 <= product.rows;
    for (int64_t column = 0; column < product.columns; ++column) {
      several ? multiply_column<4>(product, segments, row, column)
              : multiply_column<1>(product, segments, row, column);
    }
    row += several ? 4 : 1;
  }
  activate_all(product);
}

/// Each input stays in its lane, and has a sum there for each output of its group. Only the sums change
/// lanes.
template <int rows, int size>
HWY_INLINE void multiply_group_rows(const PanelProduct& product, int64_t row, int64_t column, int64_t left) {
  V parts[rows * size];
#pragma GCC unroll 24
  for (int i = 0; i < rows * size; ++i)
    parts[i] = i % size == 0 && product.bias != nullptr ? get_some(product.bias + column, left) : all(0);
  for (const Segment& segment : product.segments) {
    const float* a = product.a + row * product.a_stride + segment.offset + column;
    const float* b = product.panel + segment.first * product.panel_stride + column;
    V pixels[rows];
#pragma GCC unroll 6
    for (int r = 0; r < rows; ++r) {
      pixels[r] = get_some(a + r * product.a_stride, left);
      // A pixel's channels span more than the hardware looks ahead.
      if (size > 1) __builtin_prefetch(a + (r + 2 * rows) * product.a_stride, 0, 2);
    }
#pragma GCC unroll 8
    for (int k = 0; k < size; ++k) {
      const V weights = get_some(b + k * product.panel_stride, left);
#pragma GCC unroll 6
      for (int r = 0; r < rows; ++r)
        parts[r * size + k] = hn::MulAdd(pixels[r], weights, parts[r * size + k]);
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < rows && size > 1; ++r)
    __builtin_prefetch(product.c + (row + r + 2 * rows) * product.c_stride + column, 1, 2);
  const hn::RebindToSigned<decltype(floats)> places;
#pragma GCC unroll 3
  for (int half = size / 2; half > 0; half /= 2) {
    const auto partners = hn::IndicesFromVec(floats, hn::Xor(hn::Iota(places, 0), hn::Set(places, half)));
#pragma GCC unroll 24
    for (int i = 0; i < rows * size; ++i) {
      if (i % size < half) parts[i] += hn::TableLookupLanes(parts[i + half], partners);
    }
  }
  V sums[rows];
#pragma GCC unroll 6
  for (int r = 0; r < rows; ++r) sums[r] = parts[r * size];
  store_block<rows, 1>(product, sums, row * product.c_stride + column, left);
}

template <int rows, int size>
HWY_INLINE void multiply_group_rows(const PanelProduct& product, int64_t row) {
  int64_t column = 0;
  for (; column + width <= product.columns; column += width)
    multiply_group_rows<rows, size>(product, row, column, width);
  for (int r = 0; r < rows && column < product.columns; ++r)
    multiply_group_rows<1, size>(product, row + r, column, product.columns - column);
}

template <int size = width / 2>
void multiply_groups(const PanelProduct& given, int64_t given_size) {
  if constexpr (size > 1) {
    if (given_size < size) return multiply_groups<size / 2>(given, given_size);
  }
  constexpr int rows = std::min(6, (HWY_REGISTERS - 1) / (size + 1));
  const PanelProduct product = given;
  int64_t row = 0;
  for (; row + rows <= product.rows; row += rows) multiply_group_rows<rows, size>(product, row);
  for (; row + 2 <= product.rows; row += 2) multiply_group_rows<2, size>(product, row);
  if (row < product.rows) multiply_group_rows<1, size>(product, row);
  activate_all(product);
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
  static constexpr PanelRoutines table{
      width, widest, multiply<>, multiply_columns, multiply_groups<>, scale_columns, scale_rows};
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
