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
#pragma GCC unroll 6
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
        if (offset < 0) continue;
        V sum = weighted(matrices.output[i], halfway[row]) + bias;
        if (output.residual != nullptr) sum += get_some(output.residual + offset + c, left);
        put_some(output.out + offset + c, clamp.applies ? clamp(sum) : sum, left);
      }
    }
  }
  for (size_t i = 0; needs_own_pass(output.activation) && i < tile * tile; ++i) {
    if (output.offsets[i] >= 0)
      activate({output.out + output.offsets[i], 1, output.channels, 0}, output.activation);
  }
}

const TileRoutines* routines() {
  static constexpr TileRoutines table[]{
      {spread<2>, gather<2>}, {spread<3>, gather<3>}, {spread<4>, gather<4>}};
  return table;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(routines);

const TileRoutines& tile_routines(int64_t tile) {
  return HWY_DYNAMIC_DISPATCH(routines)()[tile - smallest_tile];
}

}  // namespace ridgeline::cpu
#endif
