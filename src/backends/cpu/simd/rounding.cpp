// Rounds the rows of a PackedMatMul's input to 8 bits.

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/simd/packed_routines.h"
#include "base/shape.h"
#include "ops/operators/packed_matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rounding.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

using Whole = hn::Vec<decltype(integers)>;

/// The steps of a Hadamard transform that stay within a vector.
template <int apart = 1>
HWY_INLINE V mix_lanes(V x) {
  if constexpr (apart == width) {
    return x;
  } else {
    const Whole lane = hn::Iota(integers, 0), bit = hn::Set(integers, apart);
    const V partner = hn::TableLookupLanes(x, hn::IndicesFromVec(floats, hn::Xor(lane, bit)));
    const V sign = hn::IfThenElse(hn::RebindMask(floats, hn::TestBit(lane, bit)), all(-1), all(1));
    return mix_lanes<2 * apart>(hn::MulAdd(x, sign, partner));
  }
}

/// So many values are mixed in registers.
constexpr int held_block = 128;

template <int block = held_block>
void rotate_in_registers(float* to, const float* from, int64_t depth, int64_t given_block) {
  if constexpr (block > PackedMatMul::smallest_rotation) {
    if (given_block < block) return rotate_in_registers<block / 2>(to, from, depth, given_block);
  }
  constexpr int count = block / width;
  const float* all_signs = rotation_signs().data();
  for (int64_t first = 0; first < depth; first += block) {
    const float* signs = all_signs + (first & (given_block - 1));
    V parts[count];
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i)
      parts[i] = mix_lanes(get(from + first + i * width) * get(signs + i * width));
#pragma GCC unroll 5
    for (int apart = 1; apart < count; apart *= 2) {
#pragma GCC unroll 16
      for (int pair = 0; pair < count / 2; ++pair) {
        const int i = pair / apart * 2 * apart + pair % apart;
        const V low = parts[i], high = parts[i + apart];
        parts[i] = low + high;
        parts[i + apart] = low - high;
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) put(to + first + i * width, parts[i]);
  }
}

void rotate_row(float* to, const float* from, int64_t depth, int64_t block) {
  rotate_in_registers(to, from, depth, block);
  for (int64_t apart = held_block; apart < block; apart *= 2) {
    for (float* pairs = to; pairs != to + depth; pairs += 2 * apart) {
      for (float* place = pairs; place != pairs + apart; place += width) {
        const V low = get(place), high = get(place + apart);
        put(place, low + high);
        put(place + apart, low - high);
      }
    }
  }
}

/// As integers, magnitudes keep their order, and NaN is the largest.
HWY_INLINE Whole magnitude_bits(V x) { return hn::BitCast(integers, hn::Abs(x)); }

/// NaN if a value is not finite.
HWY_INLINE float peak_of(const float* values, int64_t count) {
  Whole peaks = magnitude_bits(all(PackedMatMul::least_peak));
  for (int64_t i = 0; i < count; i += width)
    peaks = hn::Max(peaks, magnitude_bits(get_some(values + i, count - i)));
  const auto peak = std::bit_cast<float>(hn::ReduceMax(integers, peaks));
  return std::isfinite(peak) ? peak : NAN;
}

/// Returns the sum of the levels. `factor` is a step to divide by if there is a zero point, else its inverse.
template <bool has_zero>
HWY_INLINE int32_t round_values(int8_t* to, const float* from, int64_t count, float factor, int32_t zero) {
  constexpr hn::Rebind<int8_t, Floats> bytes;
  Whole sums = hn::Zero(integers);
  for (int64_t i = 0; i < round_up(count, depth_multiple); i += width) {
    const int64_t left = std::max<int64_t>(count - i, 0);
    const V x = get_some(from + i, left);
    Whole levels = hn::NearestInt(has_zero ? x / all(factor) : x * all(factor));
    if constexpr (has_zero) {
      levels = hn::Clamp(levels + hn::Set(integers, zero), hn::Set(integers, -128), hn::Set(integers, 127));
      if (left < width) levels = hn::IfThenElseZero(hn::FirstN(integers, left), levels);
    }
    sums += levels;
    hn::StoreU(hn::DemoteTo(bytes, levels), bytes, to + i);
  }
  return hn::ReduceSum(integers, sums);
}

void split_into_words(int16_t* to, const int8_t* levels, int64_t depth) {
  for (int64_t i = 0; i < depth / 2; ++i) {
    to[i] = levels[2 * i];                  // NOLINT(bugprone-signed-char-misuse): they are numbers
    to[depth / 2 + i] = levels[2 * i + 1];  // NOLINT(bugprone-signed-char-misuse)
  }
}

void round_row(const RowRounding& given, const PackedRows& to, int64_t row) {
  const RowRounding r = given;
  const float* from = r.from;
  if (r.rotation != 0) {
    rotate_row(r.scratch, from, r.depth, r.rotation);
    from = r.scratch;
  }
  std::byte* target = to.first + row * to.stride;
  // Each level is written well behind the floats that are still to be read.
  auto* levels = r.as_words ? reinterpret_cast<int8_t*>(r.scratch) : reinterpret_cast<int8_t*>(target);
  float* steps = to.steps + row * to.groups;
  int32_t* sums = to.sums + row * to.groups;
  if (r.tensor_step != nullptr) {
    *steps = *r.tensor_step;
    *sums =
        round_values<true>(levels, from, r.depth, *steps, to.zero) - static_cast<int32_t>(r.depth) * to.zero;
  } else {
    float peak = r.by_group ? 0 : peak_of(from, r.depth);
    for (int64_t first = 0; first < r.depth; first += r.group) {
      const int64_t count = std::min(r.group, r.depth - first);
      if (r.by_group) peak = peak_of(from + first, count);
      *steps++ = peak / 127;
      *sums++ =
          std::isnan(peak) ? 0 : round_values<false>(levels + first, from + first, count, 127 / peak, 0);
    }
  }
  if (r.as_words)
    split_into_words(reinterpret_cast<int16_t*>(target), levels, round_up(r.depth, depth_multiple));
}

ValueRange value_range(const float* values, int64_t count) {
  V low = all(0), high = all(0);
  Whole peaks = hn::Zero(integers);
  for (int64_t i = 0; i < count; i += width) {
    const V x = get_some(values + i, count - i);
    low = hn::Min(low, x), high = hn::Max(high, x), peaks = hn::Max(peaks, magnitude_bits(x));
  }
  if (!std::isfinite(std::bit_cast<float>(hn::ReduceMax(integers, peaks)))) return {0, NAN};
  return {hn::ReduceMin(floats, low), hn::ReduceMax(floats, high)};
}

const RoundingRoutines* rounding_table() {
  static constexpr RoundingRoutines table{round_row, value_range};
  return &table;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(rounding_table);

const RoundingRoutines& rounding_routines() { return *HWY_DYNAMIC_DISPATCH(rounding_table)(); }

}  // namespace ridgeline::cpu
#endif
