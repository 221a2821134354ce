// Multiplies rows by a panel of 4-bit or 8-bit weights.

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/simd/packed_routines.h"
#include "base/shape.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/packed.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

using Whole = hn::Vec<decltype(integers)>;
constexpr hn::RebindToUnsigned<Floats> naturals;
constexpr hn::Repartition<int16_t, Floats> halves;

constexpr int vectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t columns = vectors * width;
constexpr int64_t row_bytes = 4 * columns;
constexpr int64_t line_bytes = 64;
/// How far ahead a lone tile prefetches, which is about what memory delivers in the time of one fetch.
constexpr int64_t stream_bytes = 4096;
constexpr bool may_have_vnni = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

/// The sums, a row of the panel and what the instructions need beside them fill the registers.
constexpr int tallest(Dot dot) { return dot == Dot::vnni ? 6 : dot == Dot::pairs && vectors == 4 ? 5 : 4; }

/// Each row of the panel prefetches as many bytes, from `pace` after those of the last.
struct Ahead {
  const uint8_t* next;
  int64_t pace;

  HWY_INLINE void fetch() {
#pragma GCC unroll 4
    for (int64_t i = 0; i < row_bytes; i += line_bytes) __builtin_prefetch(next + i, 0, 2);
    next += pace;
  }
};

HWY_INLINE Whole words_at(const uint8_t* levels, int vector) {
  return hn::LoadU(integers, reinterpret_cast<const int32_t*>(levels) + vector * width);
}
HWY_INLINE Whole spread_word(const std::byte* place) {
  int32_t word = 0;
  std::memcpy(&word, place, sizeof word);
  return hn::Set(integers, word);
}
HWY_INLINE Whole bits_of(Whole words, int shift, int32_t mask) {
  const auto shifted = hn::ShiftRightSame(hn::BitCast(naturals, words), shift);
  return hn::And(hn::BitCast(integers, shifted), hn::Set(integers, mask));
}
HWY_INLINE Whole zeros_of(const PackedPanel& panel, int64_t group, int vector) {
  const Whole zero = hn::Set(integers, panel.zero);
  if (panel.zeros == nullptr) return zero;
  constexpr hn::Rebind<int16_t, Floats> shorts;
  return zero + hn::PromoteTo(integers, hn::LoadU(shorts, panel.zeros + group * columns + vector * width));
}

/// `sums` plus the dot product within each word, of unsigned bytes and signed ones, or of signed halves.
template <Dot dot>
HWY_INLINE Whole add_dots(Whole sums, Whole levels, Whole a) {
  if constexpr (dot == Dot::vnni) {
    // Highway has this instruction only for a target that leaves out several processors which have it.
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(levels.raw), "v"(a.raw));
#elif HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(levels.raw), "x"(a.raw));
#endif
    return sums;
  } else if constexpr (dot == Dot::pairs) {
    const auto pairs =
        hn::SatWidenMulPairwiseAdd(halves, hn::BitCast(hn::Repartition<uint8_t, Floats>(), levels),
                                   hn::BitCast(hn::Repartition<int8_t, Floats>(), a));
    return sums + hn::WidenMulPairwiseAdd(integers, pairs, hn::Set(halves, 1));
  } else {
    return sums + hn::WidenMulPairwiseAdd(integers, hn::BitCast(halves, levels), hn::BitCast(halves, a));
  }
}

/// Writes the products of some rows to `totals`, a row of the panel's width for each.
template <Dot dot, int bits, int rows>
HWY_NOINLINE void integer_tile(const PackedProduct& product, int64_t row, float* totals, Ahead ahead) {
  const PackedPanel panel = product.panel;
  const int64_t stride = product.a.stride, groups = product.a.groups;
  const std::byte* a = product.a.first + row * stride;
  const uint8_t* levels = panel.levels;
  // A word is met in two parts if it has nibbles, or if its bytes must be widened.
  constexpr int parts = bits == 4 || dot == Dot::words ? 2 : 1;
  const int64_t part_offset = bits == 4 ? 4 : panel.depth;
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t place = row * groups + group;
    Whole sums[rows * vectors];
#pragma GCC unroll 6
    for (int r = 0; r < rows; ++r) {
      const int32_t taken = -product.a.sums[place + r * groups];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) {
        sums[r * vectors + v] = panel.zeros == nullptr ? hn::Set(integers, panel.zero * taken)
                                                       : zeros_of(panel, group, v) * hn::Set(integers, taken);
      }
    }
    const std::byte* end = a + std::min(panel.group, panel.depth - group * panel.group);
    for (; a != end; a += 32 / bits, levels += row_bytes) {
      ahead.fetch();
#pragma GCC unroll 2
      for (int part = 0; part < parts; ++part) {
        Whole across[vectors];
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v) {
          across[v] = words_at(levels, v);
          if (parts > 1) across[v] = bits_of(across[v], part * bits, bits == 4 ? 0x0f0f0f0f : 0x00ff00ff);
        }
#pragma GCC unroll 6
        for (int r = 0; r < rows; ++r) {
          const Whole factors = spread_word(a + r * stride + part * part_offset);
#pragma GCC unroll 4
          for (int v = 0; v < vectors; ++v)
            sums[r * vectors + v] = add_dots<dot>(sums[r * vectors + v], across[v], factors);
        }
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      const V steps = get(panel.steps + group * columns + v * width);
      Whole excess = hn::Zero(integers);
      if (product.a.zero != 0)
        excess = hn::LoadU(integers, panel.sums + v * width) * hn::Set(integers, product.a.zero);
#pragma GCC unroll 6
      for (int r = 0; r < rows; ++r) {
        float* total = totals + r * columns + v * width;
        const V sum = hn::ConvertTo(floats, sums[r * vectors + v] - excess) * steps;
        put(total,
            hn::MulAdd(sum, all(product.a.steps[place + r * groups]), group > 0 ? get(total) : all(0)));
      }
    }
  }
}

/// Under this exponent, a float's last bits are a whole number.
constexpr int32_t unit_exponent = 0x4b000000;

HWY_INLINE V offset_zeros(const PackedPanel& panel, int64_t group, int vector) {
  return hn::ConvertTo(floats, zeros_of(panel, group, vector)) + all(0x1p23F);
}
/// Level `index` of each word, less its zero.
HWY_INLINE V centred_levels(Whole words, int bits, int index, V zeros) {
  const Whole levels = bits_of(words, index % 4 * 8 + index / 4 * 4, (1 << bits) - 1);
  return hn::BitCast(floats, hn::Or(levels, hn::Set(integers, unit_exponent))) - zeros;
}

template <int bits, int rows>
HWY_NOINLINE void float_tile(const PackedProduct& product, int64_t row, float* totals, Ahead ahead) {
  const PackedPanel panel = product.panel;
  const int64_t stride = product.a.stride / int64_t{sizeof(float)};
  const float* a = reinterpret_cast<const float*>(product.a.first) + row * stride;
  const uint8_t* levels = panel.levels;
  for (int64_t group = 0; group < product.a.groups; ++group) {
    V sums[rows * vectors], zeros[vectors];
#pragma GCC unroll 16
    for (int i = 0; i < rows * vectors; ++i) sums[i] = all(0);
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) zeros[v] = offset_zeros(panel, group, v);
    const float* end = a + std::min(panel.group, panel.depth - group * panel.group);
    for (; a != end; a += 32 / bits, levels += row_bytes) {
      ahead.fetch();
#pragma GCC unroll 8
      for (int k = 0; k < 32 / bits; ++k) {
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v) {
          const V weights = centred_levels(words_at(levels, v), bits, k, zeros[v]);
#pragma GCC unroll 4
          for (int r = 0; r < rows; ++r)
            sums[r * vectors + v] = hn::MulAdd(all(a[r * stride + k]), weights, sums[r * vectors + v]);
        }
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < rows * vectors; ++i) {
      const V steps = get(panel.steps + group * columns + i % vectors * width);
      put(totals + i * width, hn::MulAdd(sums[i], steps, group > 0 ? get(totals + i * width) : all(0)));
    }
  }
}

HWY_NOINLINE void store_tile(const PackedProduct& product, int64_t row, int64_t rows, const float* totals) {
  const Clamp clamp(product.activation);
  const int64_t stride = product.c_stride, count = product.columns;
  const float* addend = product.addend;
  float* c = product.c;
  for (int64_t column = 0; column < count; column += width) {
    const V bias = product.bias != nullptr ? get_some(product.bias + column, count - column) : all(0);
    for (int64_t r = 0, place = row * stride + column; r < rows; ++r, place += stride) {
      V sum = get(totals + r * columns + column) + bias;
      if (addend != nullptr) sum += get_some(addend + place, count - column);
      put_some(c + place, clamp.applies ? clamp(sum) : sum, count - column);
    }
  }
  if (needs_own_pass(product.activation))
    activate({c + row * stride, rows, count, stride}, product.activation);
}

using TileRoutine = void (*)(const PackedProduct& product, int64_t row, float* totals, Ahead ahead);

template <Dot dot, int bits, int... heights>
constexpr auto tiles_of(std::integer_sequence<int, heights...> /*heights*/) {
  if constexpr (dot == Dot::floats) {
    return std::array{float_tile<bits, heights + 1>...};
  } else {
    return std::array{integer_tile<dot, bits, heights + 1>...};
  }
}
template <Dot dot, int bits>
constexpr auto by_height = tiles_of<dot, bits>(std::make_integer_sequence<int, tallest(dot)>());

template <int bits>
std::span<const TileRoutine> tiles_for(Dot dot) {
  if (dot == Dot::floats) return by_height<Dot::floats, bits>;
  if constexpr (may_have_vnni) {
    if (dot == Dot::vnni) return by_height<Dot::vnni, bits>;
  }
  if constexpr (bits == 8) {
    if (dot == Dot::words) return by_height<Dot::words, bits>;
  }
  return by_height<Dot::pairs, bits>;
}

void multiply(Dot dot, const PackedProduct& product) {
  const std::span<const TileRoutine> tiles = product.panel.bits == 4 ? tiles_for<4>(dot) : tiles_for<8>(dot);
  const int64_t count = ceil_div(product.rows, std::ssize(tiles));
  const int64_t shortest = product.rows / count, taller = product.rows % count;
  const int64_t panel_rows = product.panel.depth * product.panel.bits / 32;
  // Several tiles fetch the next panel between them.
  Ahead ahead{product.panel.levels + (count > 1 ? panel_rows * row_bytes : stream_bytes),
              ceil_div(row_bytes, count)};
  HWY_ALIGN float totals[tallest(Dot::vnni) * columns];
  for (int64_t tile = 0, row = 0; tile < count; ++tile, ahead.next += ahead.pace * panel_rows) {
    const int64_t rows = shortest + (tile < taller ? 1 : 0);
    tiles[rows - 1](product, row, totals, ahead);
    store_tile(product, row, rows, totals);
    row += rows;
  }
}

template <int bits>
void widen_bits(float* to, const PackedPanel& panel, int64_t top, int64_t bottom) {
  for (int64_t depth = top; depth < bottom; depth += 32 / bits, to += 32 / bits * columns) {
    const int64_t group = depth / panel.group;
    for (int v = 0; v < vectors; ++v) {
      const Whole words = words_at(panel.levels + depth * bits / 32 * row_bytes, v);
      const V zeros = offset_zeros(panel, group, v), steps = get(panel.steps + group * columns + v * width);
#pragma GCC unroll 8
      for (int k = 0; k < 32 / bits; ++k)
        put(to + k * columns + v * width, centred_levels(words, bits, k, zeros) * steps);
    }
  }
}

void widen(float* to, const PackedPanel& panel, int64_t top, int64_t bottom) {
  (panel.bits == 4 ? widen_bits<4> : widen_bits<8>)(to, panel, top, bottom);
}

bool has_vnni() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni");
#elif HWY_TARGET == HWY_AVX2
  return __builtin_cpu_supports("avxvnni");
#else
  return false;
#endif
}

const PackedRoutines* packed_table() {
  static const PackedRoutines table{columns, has_vnni(), multiply, widen};
  return &table;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(packed_table);

const PackedRoutines& packed_routines() { return *HWY_DYNAMIC_DISPATCH(packed_table)(); }

}  // namespace ridgeline::cpu
#endif
