// What a product does to its sums before it leaves them. Highway includes this once for each target.
#if defined(RIDGELINE_CPU_EPILOGUE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RIDGELINE_CPU_EPILOGUE_INL
#undef RIDGELINE_CPU_EPILOGUE_INL
#else
#define RIDGELINE_CPU_EPILOGUE_INL
#endif

#include "backends/cpu/simd/math-inl.h"
#include "ops/operators/pointwise.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {

/// These touch only the first `count` floats of a vector.
HWY_INLINE V get_some(const float* from, int64_t count) {
  return HWY_LIKELY(count >= width) ? get(from) : hn::LoadN(floats, from, count);
}
HWY_INLINE void put_some(float* to, V value, int64_t count) {
  if (HWY_LIKELY(count >= width)) return put(to, value);
  hn::StoreN(value, floats, to, count);
}

/// ReLU and clip, which are cheap enough to apply to sums in registers. `activate` applies the others.
struct Clamp {
  bool applies;
  float low, high;

  explicit Clamp(const Activation& activation)
      : applies(activation.kind == Activation::Kind::relu || activation.kind == Activation::Kind::clip),
        low(activation.kind == Activation::Kind::clip ? static_cast<float>(activation.alpha) : 0),
        high(activation.kind == Activation::Kind::clip ? static_cast<float>(activation.beta) : infinity) {}

  HWY_INLINE V operator()(V x) const { return between(x, low, high); }
};

inline bool needs_own_pass(const Finish& finish) {
  return finish.program != nullptr || (finish.kind != Activation::Kind::none && !Clamp(finish).applies);
}

/// Rows that the cache still holds.
struct Sums {
  float* first;
  int64_t rows, columns, stride;
};

// Lambdas would lack the target's instructions.
#define RIDGELINE_ACTIVATE(kind, ...)                             \
  case Activation::Kind::kind:                                    \
    for (int64_t r = 0; r < sums.rows; ++r, row += sums.stride) { \
      for (int64_t c = 0; c < sums.columns; c += width) {         \
        const V x = get_some(row + c, sums.columns - c);          \
        put_some(row + c, __VA_ARGS__, sums.columns - c);         \
      }                                                           \
    }                                                             \
    break;

inline HWY_NOINLINE void activate(const Sums given, const Finish& activation) {
  const Sums sums =
      given.stride == given.columns ? Sums{given.first, 1, given.rows * given.columns, 0} : given;
  if (activation.program != nullptr)
    return run_on_rows(*activation.program, sums.first, sums.rows, sums.columns, sums.stride);
  const V alpha = all(static_cast<float>(activation.alpha));
  const V beta = all(static_cast<float>(activation.beta));
  float* row = sums.first;
  switch (activation.kind) {
    RIDGELINE_ACTIVATE(leaky_relu, hn::IfThenElse(x < all(0), x * alpha, x))
    RIDGELINE_ACTIVATE(sigmoid, sigmoid(x))
    RIDGELINE_ACTIVATE(hard_sigmoid, between(hn::MulAdd(x, alpha, beta), 0, 1))
    RIDGELINE_ACTIVATE(silu, silu(x))
    RIDGELINE_ACTIVATE(hard_swish, x * between(hn::MulAdd(x, all(1.F / 6), all(0.5F)), 0, 1))
    RIDGELINE_ACTIVATE(tanh, tanh(x))
    RIDGELINE_ACTIVATE(gelu, gelu(x))
    RIDGELINE_ACTIVATE(gelu_tanh, gelu_tanh(x))
    case Activation::Kind::none:
    case Activation::Kind::relu:
    case Activation::Kind::clip: break;
  }
}
#undef RIDGELINE_ACTIVATE

}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
