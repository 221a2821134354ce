#include <algorithm>

#include "backends/cpu/simd/norm_routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/norms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

/// Each band of rows is measured from the mean of those before, so that a large mean costs no digits.
void column_moments(float* means, float* squares, const float* x, int64_t rows, int64_t columns) {
  // So few rows at a time are read nearly in order.
  constexpr int64_t band = 8;
  std::copy_n(x, columns, means);
  std::fill_n(squares, columns, 0.F);
  for (int64_t first = 0; first < rows; first += band) {
    const int64_t end = std::min(first + band, rows);
    const V share = all(1 / static_cast<float>(end));
    for (int64_t c = 0; c < columns; c += width) {
      const int64_t left = columns - c;
      const V mean = get_some(means + c, left);
      V sum = all(0), square = all(0);
      for (int64_t r = first; r < end; ++r) {
        const V distance = get_some(x + r * columns + c, left) - mean;
        sum += distance;
        square = hn::MulAdd(distance, distance, square);
      }
      const V moved = sum * share;
      put_some(means + c, mean + moved, left);
      put_some(squares + c, get_some(squares + c, left) + hn::NegMulAdd(sum, moved, square), left);
    }
  }
}

template <bool uniform>
HWY_INLINE V parameter(const float* values, int64_t column, int64_t left) {
  return uniform ? all(*values) : get_some(values + column, left);
}

template <bool uniform>
void normalise_as(const NormRows& given) {
  const NormRows job = given;
  const Clamp clamp(job.activation);
  for (int64_t r = 0; r < job.rows; ++r) {
    for (int64_t c = 0; c < job.columns; c += width) {
      const int64_t at = r * job.columns + c, left = job.columns - c;
      V value = hn::MulAdd(get_some(job.x + at, left) - parameter<uniform>(job.means, c, left),
                           parameter<uniform>(job.factors, c, left), parameter<uniform>(job.biases, c, left));
      if (job.residual != nullptr) value += get_some(job.residual + at, left);
      put_some(job.out + at, clamp.applies ? clamp(value) : value, left);
    }
  }
  if (needs_own_pass(job.activation)) activate({job.out, 1, job.rows * job.columns, 0}, job.activation);
}

void normalise(const NormRows& rows) { rows.uniform ? normalise_as<true>(rows) : normalise_as<false>(rows); }

const NormRoutines* norm_table() {
  static constexpr NormRoutines table{column_moments, normalise};
  return &table;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(norm_table);

const NormRoutines& norm_routines() { return *HWY_DYNAMIC_DISPATCH(norm_table)(); }

}  // namespace ridgeline::cpu
#endif
