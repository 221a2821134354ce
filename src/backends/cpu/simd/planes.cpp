#include <algorithm>

#include "backends/cpu/simd/product_routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/planes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

/// As many as leave registers for the inputs.
constexpr int most_outputs = HWY_TARGET == HWY_AVX3 ? 6 : 4;
static_assert(most_outputs <= PlaneProduct::most_outputs);

/// Leaves the sums of `outputs` channels, from `first` on, in the scratch lines.
template <int outputs>
HWY_NOINLINE void sum_lines(const PlaneProduct& given, int64_t first) {
  // Enough sums to hide the latency of each.
  constexpr int vectors = outputs == 1 ? 8 : HWY_TARGET == HWY_AVX3 || outputs == 2 ? 4 : 3;
  static_assert(vectors * width <= PlaneProduct::overrun);
  const PlaneProduct product = given;
  const auto depth = std::ssize(product.offsets);
  const float* const weights = product.weights + first * depth;
  for (int64_t at = 0; at < product.length(); at += vectors * width) {
    V sums[outputs][vectors];
#pragma GCC unroll 48
    for (int i = 0; i < outputs * vectors; ++i)
      sums[i / vectors][i % vectors] = all(product.bias != nullptr ? product.bias[first + i / vectors] : 0);
    for (int64_t k = 0; k < depth; ++k) {
      const float* const from = product.x + product.offsets[k] + at;
      V x[vectors];
#pragma GCC unroll 8
      for (int v = 0; v < vectors; ++v) x[v] = get(from + v * width);
#pragma GCC unroll 6
      for (int n = 0; n < outputs; ++n) {
        const V weight = all(weights[n * depth + k]);
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) sums[n][v] = hn::MulAdd(x[v], weight, sums[n][v]);
      }
    }
#pragma GCC unroll 48
    for (int i = 0; i < outputs * vectors; ++i)
      put(product.scratch + i / vectors * product.line() + at + i % vectors * width,
          sums[i / vectors][i % vectors]);
  }
}

template <int most>
void sum_lines(const PlaneProduct& product, int64_t first, int64_t outputs) {
  if constexpr (most > 1) {
    if (outputs < most) return sum_lines<most - 1>(product, first, outputs);
  }
  sum_lines<most>(product, first);
}

void finish_line(const PlaneProduct& product, const float* sums, int64_t output) {
  const Clamp clamp(product.activation);
  const int64_t first = output * product.plane_stride, columns = product.columns;
  for (int64_t r = 0; r < product.rows; ++r, sums += product.pitch) {
    const int64_t row = first + r * product.row_stride;
    for (int64_t c = 0; c < columns; c += width) {
      V sum = get(sums + c);
      if (product.residual != nullptr) sum += get_some(product.residual + row + c, columns - c);
      put_some(product.out + row + c, clamp.applies ? clamp(sum) : sum, columns - c);
    }
  }
  if (needs_own_pass(product.activation))
    activate({product.out + first, product.rows, columns, product.row_stride}, product.activation);
}

void multiply(const PlaneProduct& product) {
  for (int64_t first = 0, count = 0; first < product.outputs; first += count) {
    const int64_t left = product.outputs - first;
    count = ceil_div(left, ceil_div(left, most_outputs));
    sum_lines<most_outputs>(product, first, count);
    for (int64_t n = 0; n < count; ++n) finish_line(product, product.scratch + n * product.line(), first + n);
  }
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(multiply);

void multiply_planes(const PlaneProduct& product) { HWY_DYNAMIC_DISPATCH(multiply)(product); }

}  // namespace ridgeline::cpu
#endif
