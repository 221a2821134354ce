#include <algorithm>

#include "backends/cpu/simd/product_routines.h"
#include "base/shape.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

/// Up to `pixels` outputs from `first`, a dilation apart, so that they share their inputs.
template <int taps, int stride, int pixels>
HWY_NOINLINE void convolve_pixels(const DepthwiseRow& given, int64_t first, int64_t count) {
  constexpr int span = (pixels - 1) * stride + taps;
  const DepthwiseRow row = given;
  const int64_t column = first * stride - row.pad;
  const int64_t x_step = row.dilation * row.x_stride, out_step = row.dilation * row.out_stride;
  uint32_t inside = 0;
  for (int i = 0; i < span; ++i) {
    const int64_t at = column + i * row.dilation;
    inside |= static_cast<uint32_t>(at >= 0 && at < row.input_width) << i;
  }
  const Clamp clamp(row.activation);
  for (int64_t next = 0; next < row.channels; next += width) {
    // The last vector overlaps the one before.
    const int64_t c = std::min(next, row.channels - width);
    V sums[pixels];
#pragma GCC unroll 8
    for (int p = 0; p < pixels; ++p) sums[p] = row.bias != nullptr ? get(row.bias + c) : all(0);
    const float* weights = row.weights + c;
    for (int64_t tap_row = 0; tap_row < row.tap_rows; ++tap_row) {
      V factors[taps];
#pragma GCC unroll 7
      for (int t = 0; t < taps; ++t, weights += row.out_stride) factors[t] = get(weights);
      int64_t offset = tap_row * row.tap_row_stride + column * row.x_stride + c;
#pragma GCC unroll 21
      for (int i = 0; i < span; ++i, offset += x_step) {
        if (HWY_UNLIKELY((inside >> i & 1) == 0)) continue;
        const V x = get(row.x + offset);
        if (i < pixels * stride) __builtin_prefetch(row.x + offset + row.x_ahead, 0, 2);
#pragma GCC unroll 8
        for (int p = 0; p < pixels; ++p) {
          const int t = i - p * stride;
          if (t >= 0 && t < taps) sums[p] = hn::MulAdd(x, factors[t], sums[p]);
        }
      }
    }
    int64_t offset = first * row.out_stride + c;
#pragma GCC unroll 8
    for (int p = 0; p < pixels; ++p, offset += out_step) {
      if (HWY_UNLIKELY(p >= count)) break;
      if (row.residual != nullptr) sums[p] += get(row.residual + offset);
      __builtin_prefetch(row.out + offset + row.out_ahead, 1, 2);
      put(row.out + offset, clamp.applies ? clamp(sums[p]) : sums[p]);
    }
  }
}

void finish(const DepthwiseRow& row, const Sums sums) {
  if (needs_own_pass(row.activation)) activate(sums, row.activation);
  for (int64_t c = 0; row.totals != nullptr && c < sums.columns; c += width) {
    V total = all(0);
    for (int64_t r = 0; r < sums.rows; ++r)
      total += get_some(sums.first + r * sums.stride + c, sums.columns - c);
    put_some(row.totals + c, total + get_some(row.totals + c, sums.columns - c), sums.columns - c);
  }
}

template <int taps, int stride>
void convolve(const DepthwiseRow& row) {
  for (int64_t phase = 0; phase < std::min(row.dilation, row.output_width); ++phase) {
    const int64_t outputs = ceil_div(row.output_width - phase, row.dilation);
    const int64_t pixels = round_up(outputs, 7) < round_up(outputs, 8) ? 7 : 8;
    for (int64_t done = 0; done < outputs; done += pixels) {
      const int64_t first = phase + done * row.dilation, count = std::min(pixels, outputs - done);
      (pixels == 7 ? convolve_pixels<taps, stride, 7> : convolve_pixels<taps, stride, 8>)(row, first, count);
      finish(row, {row.out + first * row.out_stride, count, row.channels, row.dilation * row.out_stride});
    }
  }
}

DepthwiseRoutine routine(int64_t taps, int64_t stride) {
  if (stride > 2) return nullptr;
  if (taps == 3) return stride == 1 ? convolve<3, 1> : convolve<3, 2>;
  if (taps == 5) return stride == 1 ? convolve<5, 1> : convolve<5, 2>;
  if (taps == 7) return stride == 1 ? convolve<7, 1> : convolve<7, 2>;
  return nullptr;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(routine);

DepthwiseRoutine depthwise_routine(int64_t taps, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(routine)(taps, stride);
}

}  // namespace ridgeline::cpu
#endif
