// Elementary functions of float vectors, right to about 1e-6, with C's results for NaN and the infinities.
// Highway includes this once for each target, which is what the toggling guard is for.
#if defined(RIDGELINE_CPU_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RIDGELINE_CPU_MATH_INL
#undef RIDGELINE_CPU_MATH_INL
#else
#define RIDGELINE_CPU_MATH_INL
#endif

#include <hwy/highway.h>

#include <cmath>
#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using V = hn::Vec<Floats>;
inline constexpr Floats floats;
inline constexpr hn::RebindToSigned<Floats> integers;
inline constexpr int64_t width = hn::MaxLanes(floats);
inline constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE V all(float value) { return hn::Set(floats, value); }
HWY_INLINE V get(const float* from) { return hn::LoadU(floats, from); }
HWY_INLINE void put(float* to, V value) { hn::StoreU(value, floats, to); }

/// first + x * (second + x * ...).
template <class... Rest>
HWY_INLINE V polynomial(V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, all(first));
  }
}

HWY_INLINE V max_or_nan(V a, V b) { return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b); }
HWY_INLINE V min_or_nan(V a, V b) { return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b); }

/// NaN passes through.
HWY_INLINE V held_to(V x, float low, float high) {
  return hn::IfThenElse(x < all(low), all(low), hn::IfThenElse(x > all(high), all(high), x));
}

/// The same in two instructions. NaN passes through on x86, whose minimum and maximum give their second
/// operand.
HWY_INLINE V between(V x, float low, float high) { return hn::Min(all(high), hn::Max(all(low), x)); }

/// e^x / 2^n, for the whole number n that is nearest to x / ln 2.
HWY_INLINE V exp_fraction(V x, V n) {
  // ln 2 in two parts, of which the first is short enough for its product with n to be exact.
  const V r = hn::NegMulAdd(n, all(1.42860682e-6F), hn::NegMulAdd(n, all(0.693145752F), x));
  return polynomial(r, 1.F, 1.F, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720);
}

HWY_INLINE V power_of_two(hn::Vec<decltype(integers)> n) {
  return hn::BitCast(floats, hn::ShiftLeft<23>(n + hn::Set(integers, 127)));
}

HWY_INLINE V exp(V x) {
  x = held_to(x, -104, 89);
  const V n = hn::Round(x * all(std::numbers::log2e_v<float>));
  // Two factors reach the subnormals and infinity, which one exponent field cannot.
  const auto whole = hn::ConvertInRangeTo(integers, n);
  const auto half = hn::ShiftRight<1>(whole);
  return exp_fraction(x, n) * power_of_two(half) * power_of_two(whole - half);
}

/// For x <= 0. What would be under 1e-30 is 0, so that no slow subnormal arises in sums weighted by it.
HWY_INLINE V decay(V x) {
  const auto negligible = x < all(-69);
  x = hn::IfThenZeroElse(negligible, x);
  const V n = hn::Round(x * all(std::numbers::log2e_v<float>));
  return hn::IfThenZeroElse(negligible, exp_fraction(x, n) * power_of_two(hn::ConvertInRangeTo(integers, n)));
}

/// ln(1 + u) for u in [-1/2, 1], by the series of 2 atanh(u / (2 + u)).
HWY_INLINE V log_near_one(V u) {
  const V s = u / (u + all(2));
  return s * polynomial(s * s, 2.F, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9, 2.F / 11, 2.F / 13);
}

HWY_INLINE V log(V x) {
  const auto subnormal = x < all(std::numeric_limits<float>::min());
  const auto bits = hn::BitCast(integers, hn::IfThenElse(subnormal, x * all(0x1p24F), x));
  const auto exponent = hn::ShiftRight<23>(bits - hn::BitCast(integers, all(0.75F)));
  const V mantissa = hn::BitCast(floats, bits - hn::ShiftLeft<23>(exponent));
  const V n = hn::ConvertTo(floats, exponent) - hn::IfThenElseZero(subnormal, all(24));
  const V usual = hn::MulAdd(n, all(std::numbers::ln2_v<float>), log_near_one(mantissa - all(1)));
  const V outside = hn::IfThenElse(x == all(0), all(-infinity), hn::NaN(floats));
  return hn::IfThenElse(x > all(0), hn::IfThenElse(x == all(infinity), x, usual), outside);
}

/// erfc(x) for x >= 0, to 1.5e-7: Abramowitz and Stegun's formula 7.1.26.
HWY_INLINE V erfc_of_positive(V x) {
  const V t = all(1) / hn::MulAdd(x, all(0.3275911F), all(1));
  return t * polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F) *
         decay(hn::Neg(x * x));
}

HWY_INLINE V erf(V x) {
  const V series = x * all(2 * std::numbers::inv_sqrtpi_v<float>) *
                   polynomial(x * x, 1.F, -1.F / 3, 1.F / 10, -1.F / 42, 1.F / 216, -1.F / 1320);
  const V size = hn::Abs(x);
  return hn::IfThenElse(size < all(0.5F), series, hn::CopySign(all(1) - erfc_of_positive(size), x));
}

HWY_INLINE V tanh(V x) {
  const V series = x * polynomial(x * x, 1.F, -1.F / 3, 2.F / 15, -17.F / 315, 62.F / 2835);
  const V size = hn::Abs(x);
  const V e = decay(size * all(-2));
  return hn::IfThenElse(size < all(0.25F), series, hn::CopySign((all(1) - e) / (all(1) + e), x));
}

/// The sine of x plus so many quarter turns, which are 0 or 1.
HWY_INLINE V sine(V x, int quarters) {
  // Past this the products below are not exact enough, and C's functions take over.
  constexpr float furthest = HWY_NATIVE_FMA ? 1e5F : 6e3F;
  const V n = hn::Round(x * all(2 * std::numbers::inv_pi_v<float>));
  // A quarter turn in three parts, of which the first two are short.
  V r = hn::NegMulAdd(n, all(0x1.92p0F), x);
  r = hn::NegMulAdd(n, all(0x1.fb4p-12F), r);
  r = hn::NegMulAdd(n, all(0x1.4442d2p-24F), r);
  const V square = r * r;
  const V odd = r * polynomial(square, 1.F, -1.F / 6, 1.F / 120, -1.F / 5040, 1.F / 362880);
  const V even = polynomial(square, 1.F, -1.F / 2, 1.F / 24, -1.F / 720, 1.F / 40320, -1.F / 3628800);
  const auto quarter = hn::ConvertTo(integers, n) + hn::Set(integers, quarters);
  const auto has_bit = [&](int bit) HWY_ATTR {
    return hn::RebindMask(floats, hn::TestBit(quarter, hn::Set(integers, bit)));
  };
  const V unsigned_sine = hn::IfThenElse(has_bit(1), even, odd);
  const V near = hn::IfThenElse(has_bit(2), hn::Neg(unsigned_sine), unsigned_sine);
  if (hn::AllTrue(floats, hn::Abs(x) <= all(furthest))) return near;
  float given[width], results[width];
  put(given, x), put(results, near);
  for (int64_t i = 0; i < width; ++i) {
    if (!(std::abs(given[i]) <= furthest))
      results[i] = quarters == 0 ? std::sin(given[i]) : std::cos(given[i]);
  }
  return get(results);
}

HWY_INLINE V sigmoid(V x) { return all(1) / (all(1) + exp(hn::Neg(x))); }

/// x / (1 + 2^t). It needs no subnormal power, and the 1 hides the rounding of t wherever the result is not
/// tiny.
HWY_INLINE V silu(V x) {
  // Adding this rounds to a whole number, and leaves that number's biased exponent in the lowest bits.
  const V rounder = all(0x1.8p23F + 127);
  const V t = between(x * all(-std::numbers::log2e_v<float>), -126, 128);
  const V rounded = t + rounder;
  const V power = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(integers, rounded)));
  const V fraction = polynomial(t - (rounded - rounder), 1.F, 0.693147004F, 0.240222424F, 0.0555073358F,
                                0.00967151299F, 0.00132647273F);
  return x / hn::MulAdd(fraction, power, all(1));
}

HWY_INLINE V relu(V x) { return hn::IfThenZeroElse(x < all(0), x); }
HWY_INLINE V softplus(V x) { return relu(x) + log_near_one(exp(hn::Neg(hn::Abs(x)))); }

HWY_INLINE V gelu(V x) {
  const V tail = all(0.5F) * erfc_of_positive(hn::Abs(x) * all(std::numbers::sqrt2_v<float> / 2));
  return x * hn::IfThenElse(x < all(0), tail, all(1) - tail);
}

HWY_INLINE V gelu_tanh(V x) {
  constexpr float twice = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return x * sigmoid(x * polynomial(x * x, twice, twice * 0.044715F));
}

}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
