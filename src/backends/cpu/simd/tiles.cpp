#include <algorithm>

#include "backends/cpu/simd/cook_toom.h"
#include "backends/cpu/simd/product_routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

/// The sum of weights[i] * terms[i]. Once it is unrolled the weights are known, and zeros and ones cost
/// nothing.
template <size_t count>
HWY_INLINE V weighted(const std::array<double, count>& weights, const V (&terms)[count]) {
  V sum = all(0);
  bool begun = false;
#pragma GCC unroll 8
  for (int i = count - 1; i >= 0; --i) {
    if (weights[i] == 0) continue;
    const V weight = all(static_cast<float>(weights[i]));
    sum = !begun ? weight * terms[i] : weights[i] == 1 ? sum + terms[i] : hn::MulAdd(weight, terms[i], sum);
    begun = true;
  }
  return sum;
}

template <size_t tile>
void spread(float* planes, int64_t plane_stride, const float* const* pixels, int64_t channels) {
  static constexpr CookToom<tile> matrices;
  constexpr size_t span = tile + 2;
  for (int64_t next = 0; next < channels; next += width) {
    // The last vector overlaps the one before.
    const int64_t c = std::min(next, channels - width);
    V halfway[span][span];
    for (size_t row = 0; row < span; ++row) {
      V terms[span];
#pragma GCC unroll 6
      for (size_t i = 0; i < span; ++i) terms[i] = get(pixels[row * span + i] + c);
#pragma GCC unroll 6
      for (size_t i = 0; i < span; ++i) halfway[i][row] = weighted(matrices.input[i], terms);
    }
    float* to = planes + c;
    for (size_t column = 0; column < span; ++column) {
      V terms[span];
#pragma GCC unroll 6
      for (size_t i = 0; i < span; ++i) terms[i] = halfway[column][i];
#pragma GCC unroll 6
      for (size_t i = 0; i < span; ++i, to += plane_stride) put(to, weighted(matrices.input[i], terms));
    }
  }
}

HWY_INLINE void store_sum(const TileOutput& output, const Clamp& clamp, V sum, int64_t offset,
                          int64_t count) {
  if (output.residual != nullptr) sum += get_some(output.residual + offset, count);
  put_some(output.out + offset, clamp.applies ? clamp(sum) : sum, count);
}

/// Those of one row of a tile, which are evenly spaced up to the image's edge.
HWY_INLINE void activate_pixels(const TileOutput& output, const int64_t* offsets, int64_t most) {
  if (!needs_own_pass(output.activation)) return;
  int64_t pixels = 0;
  while (pixels < most && offsets[pixels] >= 0) ++pixels;
  if (pixels == 0) return;
  activate({output.out + offsets[0], pixels, output.channels, pixels > 1 ? offsets[1] - offsets[0] : 0},
           output.activation);
}

template <size_t tile>
void gather(const float* planes, int64_t plane_stride, const TileOutput& given) {
  static constexpr CookToom<tile> matrices;
  constexpr size_t span = tile + 2;
  const TileOutput output = given;
  const Clamp clamp(output.activation);
  for (int64_t c = 0; c < output.channels; c += width) {
    const int64_t left = output.channels - c;
    V halfway[tile][span];
    const float* from = planes + c;
    for (size_t column = 0; column < span; ++column) {
      V terms[span];
#pragma GCC unroll 6
      for (size_t i = 0; i < span; ++i, from += plane_stride) terms[i] = get(from);
#pragma GCC unroll 6
      for (size_t i = 0; i < tile; ++i) halfway[i][column] = weighted(matrices.output[i], terms);
    }
    const V bias = output.bias != nullptr ? get_some(output.bias + c, left) : all(0);
    for (size_t row = 0; row < tile; ++row) {
#pragma GCC unroll 6
      for (size_t i = 0; i < tile; ++i) {
        const int64_t offset = output.offsets[row * tile + i];
        if (offset >= 0)
          store_sum(output, clamp, weighted(matrices.output[i], halfway[row]) + bias, offset + c, left);
      }
    }
  }
  for (size_t row = 0; row < tile; ++row) activate_pixels(output, output.offsets + row * tile, tile);
}

template <size_t taps>
void spread_line(float* planes, int64_t plane_stride, const float* const* pixels, int64_t channels) {
  static constexpr CookToom<line_tile(taps), taps> matrices;
  for (int64_t next = 0; next < channels; next += width) {
    const int64_t c = std::min(next, channels - width);
    V terms[matrices.span];
#pragma GCC unroll 8
    for (size_t i = 0; i < matrices.span; ++i) terms[i] = get(pixels[i] + c);
#pragma GCC unroll 8
    for (size_t i = 0; i < matrices.span; ++i)
      put(planes + i * plane_stride + c, weighted(matrices.input[i], terms));
  }
}

template <size_t taps>
void gather_line(const float* planes, int64_t plane_stride, const TileOutput& given) {
  constexpr size_t tile = line_tile(taps);
  static constexpr CookToom<tile, taps> matrices;
  const TileOutput output = given;
  const Clamp clamp(output.activation);
  for (int64_t c = 0; c < output.channels; c += width) {
    const int64_t left = output.channels - c;
    V terms[matrices.span];
#pragma GCC unroll 8
    for (size_t i = 0; i < matrices.span; ++i) terms[i] = get(planes + i * plane_stride + c);
    const V bias = output.bias != nullptr ? get_some(output.bias + c, left) : all(0);
#pragma GCC unroll 5
    for (size_t i = 0; i < tile; ++i) {
      const int64_t offset = output.offsets[i];
      if (offset >= 0) store_sum(output, clamp, weighted(matrices.output[i], terms) + bias, offset + c, left);
    }
  }
  activate_pixels(output, output.offsets, tile);
}

const TileRoutines* routines() {
  static constexpr TileRoutines table[]{
      {spread<2>, gather<2>}, {spread<3>, gather<3>}, {spread<4>, gather<4>}};
  return table;
}

const TileRoutines* routines_of_lines() {
  static constexpr TileRoutines table[]{{spread_line<2>, gather_line<2>},
                                        {spread_line<3>, gather_line<3>},
                                        {spread_line<4>, gather_line<4>},
                                        {spread_line<5>, gather_line<5>}};
  return table;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(routines);
HWY_EXPORT(routines_of_lines);

const TileRoutines& line_routines(int64_t taps) {
  return HWY_DYNAMIC_DISPATCH(routines_of_lines)()[taps - 2];
}

const TileRoutines& tile_routines(int64_t tile) {
  return HWY_DYNAMIC_DISPATCH(routines)()[tile - smallest_tile];
}

}  // namespace ridgeline::cpu
#endif
