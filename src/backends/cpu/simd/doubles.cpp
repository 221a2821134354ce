#include <concepts>

#include "backends/cpu/simd/routines.h"
#include "ops/operators/real_functions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/doubles.cpp"
#include <hwy/foreach_target.h>

// These come after the line above, which includes this file again for each target.
#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/simd/maps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<double, lanes> doubles;
using Doubles = hn::Vec<decltype(doubles)>;

/// The functions that Highway has in vectors, and the range in which each is right to a few units in the last
/// place.
template <Fn fn>
constexpr std::pair<double, double> quick_range =
    fn == Fn::log || fn == Fn::sqrt ? std::pair(1e-300, 1e300) : std::pair(-700., 700.);

template <Fn fn>
HWY_INLINE Doubles quickly(Doubles x) {
  const Doubles one = hn::Set(doubles, 1);
  if constexpr (fn == Fn::sqrt) return hn::Sqrt(x);
  if constexpr (fn == Fn::exp) return hn::Exp(doubles, x);
  if constexpr (fn == Fn::log) return hn::Log(doubles, x);
  if constexpr (fn == Fn::tanh) return hn::Tanh(doubles, x);
  return (fn == Fn::silu ? x : one) / (one + hn::Exp(doubles, hn::Neg(x)));
}

template <class Function, class... Operands>
concept returns_bool = std::same_as<std::invoke_result_t<Function, Operands...>, bool>;

Map plain_map(Fn fn) {
  return ops::with_real_function(fn, []<class Function>(Function function) {
    constexpr bool compares = returns_bool<Function, double> || returns_bool<Function, double, double>;
    return map_of<std::conditional_t<compares, float, double>, double>(function);
  });
}

/// An element's result does not depend on its neighbours, so neither does it on the tiles or the threads.
template <Fn fn>
void quick_map(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  static const Map plain = plain_map(fn);
  constexpr int64_t step = hn::MaxLanes(doubles);
  const Doubles low = hn::Set(doubles, quick_range<fn>.first),
                high = hn::Set(doubles, quick_range<fn>.second);
  for (int64_t i = 0; i < count; i += step) {
    const double* from = static_cast<const double*>(a) + i;
    const Doubles x = hn::LoadU(doubles, from);
    const auto suits = hn::And(x >= low, x <= high);
    Doubles result = quickly<fn>(hn::IfThenElse(suits, x, high));
    if (!hn::AllTrue(doubles, suits)) {
      double others[step];
      plain(others, from, from, from, step);
      result = hn::IfThenElse(suits, result, hn::LoadU(doubles, others));
    }
    hn::StoreU(result, doubles, static_cast<double*>(out) + i);
  }
}

Map double_map(Fn fn) {
  switch (fn) {
    case Fn::sqrt: return quick_map<Fn::sqrt>;
    case Fn::exp: return quick_map<Fn::exp>;
    case Fn::log: return quick_map<Fn::log>;
    case Fn::tanh: return quick_map<Fn::tanh>;
    case Fn::sigmoid: return quick_map<Fn::sigmoid>;
    case Fn::silu: return quick_map<Fn::silu>;
    default: return plain_map(fn);
  }
}

const DoubleRoutines* routines() {
  static const DoubleRoutines table{double_map, map_of<double, float>([](float x) { return x; }),
                                    map_of<float, double>([](double x) { return static_cast<float>(x); }),
                                    map_of<float, double>([](double x) { return x != 0; })};
  return &table;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(routines);

const DoubleRoutines& double_routines() { return *HWY_DYNAMIC_DISPATCH(routines)(); }

}  // namespace ridgeline::cpu
#endif
